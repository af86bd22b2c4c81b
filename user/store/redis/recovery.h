/*
 * Restores the usage, blocks and resets that Redis may have lost, from the cache.
 *
 * Redis raises a key's usage to what it is told, and never adds it, so any number of daemons can do
 * so, any number of times. A key is restored before its next decision, or else by a slow sweep.
 */
#pragma once

#include "store/redis/resets.h"

/*
 * Usage decays on its way to Redis. So an operation is void unless it runs within this time, and it
 * gives the usage as that will be after twice this time, in case Redis's clock is misjudged.
 */
#define RECOVERY_MARGIN SECOND

struct recovery {
    struct cache *cache;
    struct batcher *batcher;
    const struct resets *resets;
    struct entries *backlog; /* usage that is in the cache, but will be added by backlog.c */
    struct map due;          /* ids to restore, wherever the sweep is */
    struct map done;         /* ids that were restored ahead of the sweep */
    uint32_t slots_left;     /* of the cache, for the sweep, which counts down */
    size_t in_flight, swept_in_flight;
    nanos swept_at, next_sweep; /* on the monotonic clock */
    uint64_t backlog_evictions;
    nanos lead, lead_at; /* Redis's clock less the timeline, and when it was that */
    bool has_clock_jumped;
    nanos lost_at; /* on Redis's clock: when it was last found that all keys may be lost */
};

void recovery_init(struct recovery *recovery, const struct resets *resets, struct entries *backlog);
void recovery_clear(struct recovery *recovery);

/* Redis may have lost anything, or this one key. */
void recovery_mark_all(struct recovery *recovery);
void recovery_mark(struct recovery *recovery, uint64_t id);

/* Restores one id if that is due, so that it runs before the next operation. */
void recovery_flush(struct recovery *recovery, uint64_t id);

/* The same before an answer replaces the cached usage. A key that Redis lacks is due. */
void recovery_check(struct recovery *recovery, const struct operation *answered);

/* Sends a batch's worth, if it is time. Call it several times a second. */
void recovery_sweep(struct recovery *recovery);

/* At most so many keys are being restored. The sweep counts only while it can run. */
static inline size_t recovery_count(const struct recovery *recovery)
{
    bool can_sweep = servers_serve_all(recovery->batcher->caller.servers);

    return (can_sweep ? recovery->slots_left : 0) + recovery->due.count + recovery->in_flight;
}
