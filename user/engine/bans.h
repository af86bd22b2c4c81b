/*
 * The banned addresses and prefixes. Each ban stands by itself: an address is refused for as long
 * as any ban covers it. Times are the engine's.
 */
#pragma once

#include <sys/queue.h>

#include "base/map.h"
#include "policy/policy.h"

enum {
    MAX_BANS = 1000000
};

struct ban {
    struct map_item item;
    struct prefix prefix;
    nanos until;        /* or NEVER */
    const char *reason; /* "manual", or the name of the limit; lives as long as the bans do */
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
    uint32_t counts[2][129]; /* by family (1 is IPv4) and length */
    uint8_t lengths[2][129]; /* those with a count */
    int length_count[2];
    uint32_t sweep_slot;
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
