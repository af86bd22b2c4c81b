/* What an engine has decided since it started. Requests of cost 0 and peeks are not counted. */
#pragma once

#include <stdint.h>

enum tier_count { COUNT_ALLOWED, COUNT_DENIED, COUNT_WOULD_DENY, TIER_COUNTS };

/* One tier's share of a limit's first three counters, kept by the two names across reloads. */
struct tier_counters {
    uint64_t counts[TIER_COUNTS];
};

/* Of one limit, kept by name across reloads. */
struct limit_counters {
    uint64_t allowed;                /* matched, and went ahead */
    uint64_t denied;                 /* refused by this limit */
    uint64_t would_deny;             /* the same in a dry run */
    uint64_t missing_key;            /* lacked a key attribute, and so shared an allowance */
    uint64_t bans;                   /* made, or in a dry run earned */
    uint64_t refunded, charged_late; /* units, by settlements */
};

struct engine_counters {
    uint64_t allowed, denied;              /* all requests */
    uint64_t would_deny;                   /* of those allowed, in a dry run */
    uint64_t by_deny_list, by_ban;         /* refused, or in a dry run would have been */
    uint64_t dry_by_deny_list, dry_by_ban; /* of those, in a dry run */
    struct {
        uint64_t issued, settled, repeated, refused;
    } tickets;
    struct limit_counters throttle;
    struct tier_counters tierless;
    struct limit_counters *limits; /* in the policy's order */
    struct tier_counters *tiers;   /* all of the policy's for its first limit, and so on */
};
