/*
 * The banned addresses and prefixes. A ban belongs to an owner, who has at most one on a prefix.
 * Each stands by itself: an address is refused for as long as any ban covers it. Times are the
 * engine's.
 *
 * A prefix that the policy protects is suspended: its bans are kept, and refuse nobody until a
 * later policy stops protecting it.
 */
#pragma once

#include <sys/queue.h>

#include "base/json.h"
#include "base/map.h"
#include "policy/policy.h"
#include "policy/syntax/ban_duration.h"

/* The owner of a command's ban, unless it names another. A limit owns its bans by its name. */
#define MANUAL_BAN "manual"

enum {
    MAX_BANS = 1000000,           /* prefixes */
    MAX_BANS_FOR_LIMITS = 900000, /* past so many, the rest are left for commands */
    MAX_BAN_OWNERS = 16,          /* of one prefix */
};

struct ban_term {
    nanos until;      /* or NEVER */
    nanos trial_ends; /* 0 unless it waits to be confirmed */
    nanos until_if_confirmed;
    nanos made_at; /* 0 unless it is known to have been made on this machine */
};

/* Valid until the next change of its prefix. */
struct ban {
    struct prefix prefix;
    struct ban_term term;
    struct ban *next; /* another owner's, which ends no later and may have ended */
    LIST_ENTRY(ban) by_age;
    char owner[];
};

enum ban_suspension { BAN_ENFORCED, BAN_UNDER_ALLOW, BAN_OVER_PROXY };

/* An item of the map. Its tag is an `enum ban_suspension`. */
struct banned_prefix {
    struct map_item item;
    nanos until; /* of the longest, so that a sweep need not visit it */
    struct ban *longest;
};

/* Told of each change as it is made. Any function may be NULL. */
struct ban_listener {
    /* One owner's ban, suspended or not. `left` is how long it now has, NEVER, or 0 when it has
     * been lifted or has run out. */
    void (*changed)(void *context, const struct ban *ban, nanos left);
    /* After each of them: all bans on the prefix have been lifted, whoever owns them. */
    void (*all_lifted)(void *context, struct prefix prefix, nanos ended_by);
    /* How long a filter that honours `allow` is now to drop the prefix's packets. */
    void (*prefix_changed)(void *context, struct prefix prefix, nanos left);
    void *context;
    SLIST_ENTRY(ban_listener) link;
};

struct bans {
    struct map map;
    const struct policy *policy; /* the engine's */
    uint64_t seed;               /* of the ids: clients choose their addresses */
    uint64_t *bloom;             /* a Bloom filter of the ids */
    uint8_t *bloom_counts;       /* how many have set each of its bits; at 255 it stays */
    uint32_t counts[2][129];     /* by family (1 is IPv4) and length */
    uint8_t lengths[2][129];     /* those with a count */
    int length_count[2];
    uint32_t suspended; /* prefixes */
    nanos last_trial_ends;
    LIST_HEAD(, ban) latest; /* every ban, the last to be set first; some may have ended */
    SLIST_HEAD(, ban_listener) listeners;
};

void bans_init(struct bans *bans);
void bans_clear(struct bans *bans);

/* Suspends what the policy protects, and resumes the rest. The last policy must still exist. */
void bans_use_policy(struct bans *bans, const struct policy *policy, nanos now);

/* Orders `latest` by `made_at`, for bans that were loaded in any order. */
void bans_sort(struct bans *bans);

/* Lifts, and logs, the suspended bans. */
void bans_lift_suspended(struct bans *bans, nanos now);

/* The listener must stay in place until it is taken off, or the bans are cleared. */
void bans_listen(struct bans *bans, struct ban_listener *listener);
void bans_unlisten(struct bans *bans, struct ban_listener *listener);

/* Calls one listener for every live ban, as if it had just been made. */
void bans_replay(const struct bans *bans, const struct ban_listener *listener, nanos now);

/* Fails for a prefix that is wholly allowed, or that holds a trusted proxy. */
int bans_permit(const struct policy *policy, struct prefix prefix, struct error *err);

/* Replaces this owner's ban on the prefix. Fails only past MAX_BANS or MAX_BAN_OWNERS. */
int bans_set(struct bans *bans, struct prefix prefix, const char *owner, struct ban_term term,
             nanos now, struct error *err);

/* The same, from now on. */
int bans_add(struct bans *bans, struct prefix prefix, nanos duration, const char *owner, nanos now,
             struct error *err);

/* The same, but unless it is confirmed within `trial`, things go back to how they were. */
int bans_try(struct bans *bans, struct prefix prefix, nanos duration, const char *owner,
             nanos trial, nanos now, struct error *err);

/* Gives each ban that is on trial its full time, and appends its prefix to `confirmed`. */
void bans_confirm(struct bans *bans, nanos now, json_t *confirmed);

/* This owner's live ban on exactly this prefix, suspended or not, or NULL. A NULL owner stands for
 * whichever has the longest. */
const struct ban *bans_at(const struct bans *bans, struct prefix prefix, const char *owner,
                          nanos now);

/* Lifts that ban, or with a NULL owner every one on the prefix; false if there is no live one. */
bool bans_lift(struct bans *bans, struct prefix prefix, const char *owner, nanos now);

/* Of the enforced bans that hold all of `prefix`, the one that lasts longest, or NULL. */
const struct ban *bans_find(const struct bans *bans, struct prefix prefix, nanos now);

/* What `prefix_changed` would be told. */
nanos bans_filter_for(const struct bans *bans, struct prefix prefix, nanos now);

/* Looks at `effort` prefixes, and drops those whose bans have all run out. */
void bans_sweep(struct bans *bans, nanos now, size_t effort);

static inline nanos ban_left(const struct ban *ban, nanos now)
{
    if (ban->term.until == NEVER)
        return NEVER;
    return ban->term.until > now ? ban->term.until - now : 0;
}
