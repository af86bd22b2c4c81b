/*
 * The banned addresses and prefixes. Each ban stands by itself: an address is refused for as long
 * as any ban covers it. Times are the engine's.
 */
#pragma once

#include <sys/queue.h>

#include "base/json.h"
#include "base/map.h"
#include "policy/ban_duration.h"
#include "policy/policy.h"

#define MANUAL_BAN "manual"

enum { MAX_BANS = 1000000 };

struct ban {
    struct map_item item;
    struct prefix prefix;
    nanos until;        /* or NEVER */
    const char *reason; /* MANUAL_BAN, or the name of the limit; lives as long as the bans do */
    nanos trial_ends;   /* 0 unless it waits to be confirmed */
    nanos until_if_confirmed;
};

/* Told of each change as it is made. */
struct ban_listener {
    /* `left` is how long the ban now has, NEVER, or 0 when it has been lifted or has run out. */
    void (*changed)(void *context, const struct ban *ban, nanos left);
    void *context;
    SLIST_ENTRY(ban_listener) link;
};

struct bans {
    struct map map;
    uint64_t seed;           /* of the ids: clients choose their addresses */
    uint64_t *sieve;         /* a Bloom filter of the ids */
    uint8_t *sieve_counts;   /* how many have set each of its bits; at 255 it stays */
    uint32_t counts[2][129]; /* by family (1 is IPv4) and length */
    uint8_t lengths[2][129]; /* those with a count */
    int length_count[2];
    uint32_t sweep_slot;
    nanos last_trial_ends;
    struct map reasons;
    SLIST_HEAD(, ban_listener) listeners;
};

void bans_init(struct bans *bans);
void bans_clear(struct bans *bans);

/* The listener must stay in place until it is taken off, or the bans are cleared. */
void bans_listen(struct bans *bans, struct ban_listener *listener);
void bans_unlisten(struct bans *bans, struct ban_listener *listener);

/* Tells one listener of every live ban, as if it had just been made. */
void bans_tell(const struct bans *bans, const struct ban_listener *listener, nanos now);

/* Fails for a prefix that is wholly allowed, or that holds a trusted proxy. */
int bans_permit(const struct policy *policy, struct prefix prefix, struct error *err);

/* Replaces any ban on the same prefix. Fails only when there are MAX_BANS. */
int bans_add(struct bans *bans, struct prefix prefix, nanos duration, const char *reason, nanos now,
             struct error *err);

/* The same, but unless it is confirmed within `trial`, things go back to how they were. */
int bans_try(struct bans *bans, struct prefix prefix, nanos duration, nanos trial, nanos now,
             struct error *err);

/* Gives each ban that is on trial its full time, and appends its prefix to `confirmed`. */
void bans_confirm(struct bans *bans, nanos now, json_t *confirmed);

/* The live ban on exactly this prefix, or NULL. */
const struct ban *bans_at(const struct bans *bans, struct prefix prefix, nanos now);

/* Lifts the ban on exactly this prefix; false if there is no live one. */
bool bans_lift(struct bans *bans, struct prefix prefix, nanos now);

/* Lifts, and logs, those that a new policy does not permit. */
void bans_review(struct bans *bans, const struct policy *policy, nanos now);

/* Of the live bans that hold all of `prefix`, the one that lasts longest, or NULL. */
const struct ban *bans_find(const struct bans *bans, struct prefix prefix, nanos now);

/* Looks at `effort` bans, and drops those that have run out. */
void bans_tidy(struct bans *bans, nanos now, size_t effort);

static inline nanos ban_left(const struct ban *ban, nanos now)
{
    if (ban->until == NEVER)
        return NEVER;
    return ban->until > now ? ban->until - now : 0;
}
