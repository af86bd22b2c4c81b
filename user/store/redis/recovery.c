#include "store/redis/recovery.h"

#include <sys/param.h>

#include "base/memory.h"

enum {
    /* A sliding window or log is sent in this many steps at most, each dated by its first unit. */
    STEPS = 8,
    SWEEP_OPERATIONS = 256,
    SWEEP_EFFORT = 16384,
    /* After a batch, the sweep pauses this many times as long as that took. The more daemons sweep,
     * the longer their batches queue, so together they leave Redis time to decide. */
    PAUSE_FACTOR = 16,
    /* 20 MiB. Past that, a sweep of everything takes their place. */
    MOST_DUE = 1 << 20,
    /* Two clocks drift apart by less than this fraction of the time that passes. */
    DRIFT_SHARE = 1000,
};

void recovery_init(struct recovery *recovery, const struct resets *resets, struct entries *backlog)
{
    *recovery = (struct recovery){resets->cache,
                                  resets->batcher,
                                  resets,
                                  backlog,
                                  .due = MAP_OF(struct map_item),
                                  .done = MAP_OF(struct map_item)};
}

void recovery_clear(struct recovery *recovery)
{
    map_clear(&recovery->due);
    map_clear(&recovery->done);
}

void recovery_mark_all(struct recovery *recovery)
{
    recovery->lost_at = batcher_redis_now(recovery->batcher);
    recovery->slots_left = recovery->cache->memory->entries.map.count;
    map_clear(&recovery->done);
    MAP_FOREACH (const struct reset *, reset, &recovery->resets->known)
        map_obtain(&recovery->due, reset->item.id);
}

void recovery_mark(struct recovery *recovery, uint64_t id)
{
    if (recovery->due.count >= MOST_DUE + recovery->resets->known.count) {
        map_clear(&recovery->due);
        recovery_mark_all(recovery);
    }
    map_obtain(&recovery->due, id);
}

static uint64_t less(uint64_t amount, uint64_t part)
{
    return amount - MIN(amount, part);
}

/* `params` has the total of the steps so far. */
static void add_step(struct operation *op, struct item_params *params, uint64_t cost, nanos age)
{
    params->earlier = MAX(age, 0);
    if (cost == 0 || params->earlier + 2 * RECOVERY_MARGIN >= params->allowance.period)
        return;
    params->cost += cost;
    if (op->count > 1 && op->items[op->count - 1].params.earlier == params->earlier)
        op->count--;
    operation_add(op, op->items[0].id, *params);
}

/* Leaves out the newest `unsent` units. */
static void add_steps(struct operation *op, const struct entry *entry, struct item_params params,
                      uint64_t unsent, struct early_refunds refunds, nanos now)
{
    uint64_t used = less(entry->usage.amount, unsent), steps = MIN(used, STEPS);

    for (uint64_t i = 0; i < steps; i++) {
        uint64_t first = used * i / steps;
        nanos time = usage_time_of(&entry->usage, &params.allowance, now, first + 1);

        if (refunds.charged_at <= time)
            add_step(op, &params, EXCHANGE(refunds.amount, 0), now - refunds.charged_at);
        add_step(op, &params, used * (i + 1) / steps - first, now - time);
    }
    add_step(op, &params, refunds.amount, now - refunds.charged_at);
}

static void add_count(struct operation *op, const struct entry *entry, struct item_params params,
                      const struct usage *unsent, uint64_t refunded, struct moment moment)
{
    const struct allowance *allowance = &params.allowance;
    struct usage usage = entry->usage;
    nanos then = moment.now + 2 * RECOVERY_MARGIN;

    if (algorithm_is_bucket(allowance->algorithm)) {
        usage_advance(&usage, allowance, (struct moment){then, moment.skew});
        params.cost = less(usage_used(&usage, allowance, then) + refunded,
                           usage_used(unsent, allowance, then));
    } else if (usage.time > then) {
        params.cost = less(usage.amount + refunded, unsent->amount);
        params.earlier = (int64_t)less(usage.extra, unsent->extra);
    }
    /* Whatever has become of the clocks, a count is not for a later window: see cache.c. */
    if (allowance->algorithm == ALGORITHM_FIXED_WINDOW)
        params.earlier = (int64_t)usage.extra;
    if (params.cost > 0 ||
        (allowance->algorithm == ALGORITHM_SLIDING_COUNTER && params.earlier > 0))
        operation_add(op, entry->item.id, params);
}

/*
 * A cached log has its entries spread evenly, so once they may have begun to leave, it can hold
 * more than Redis rightly does. It then counts only if Redis lacks its newest entry.
 */
static nanos doubtful_age(const struct usage *usage, const struct allowance *allowance, nanos now)
{
    if (allowance->algorithm != ALGORITHM_SLIDING_LOG || usage->amount == 0 ||
        now - usage->time <= allowance->period / 2)
        return 0;
    return now - (usage_whole_at(usage, allowance) - allowance->period) + RECOVERY_MARGIN;
}

static void add_usage(struct recovery *recovery, struct operation *op, const struct entry *found)
{
    struct entries *entries = &recovery->cache->memory->entries;
    struct moment moment = cache_moment(recovery->cache);
    uint64_t id = found->item.id;
    struct item_params params = {*entries_allowance(entries, found), .opcode = OP_RAISE};
    const struct entry *entry = entries_find(entries, id, &params.allowance, moment);
    const struct entry *queued = entries_find(recovery->backlog, id, &params.allowance, moment);
    struct usage unsent = queued ? queued->usage : (struct usage){0};
    struct early_refunds refunds =
        cache_early_refunds(recovery->cache, id, moment.now + 2 * RECOVERY_MARGIN);

    op->items[0].params.cost =
        (uint64_t)(doubtful_age(&entry->usage, &params.allowance, moment.now) / MICROSECOND);
    if (algorithm_keeps_times(params.allowance.algorithm))
        add_steps(op, entry, params, unsent.amount, refunds, moment.now);
    else
        add_count(op, entry, params, &unsent, refunds.amount, moment);
}

static void on_done(void *context, struct operation *op)
{
    struct recovery *recovery = context;

    recovery->in_flight--;
    if (op->state != OPERATION_ANSWERED || op->answered_at > op->items[0].params.max_wait)
        recovery_mark(recovery, op->items[0].id);
    operation_free(op);
}

static void on_swept(void *context, struct operation *op)
{
    struct recovery *recovery = context;
    nanos now = clock_monotonic();

    on_done(recovery, op);
    if (--recovery->swept_in_flight == 0)
        recovery->next_sweep = now + PAUSE_FACTOR * MIN(now - recovery->swept_at, RECOVERY_MARGIN);
}

static void restore(struct recovery *recovery, uint64_t id, bool is_swept)
{
    const struct entry *entry = cache_find(recovery->cache, id);
    nanos blocked_for = cache_block_left(recovery->cache, id);
    struct item_params compare = resets_params(recovery->resets, id);

    if (!entry && !blocked_for && !compare.earlier)
        return;

    struct operation *op = operation_new(STEPS + 3);
    compare.opcode = OP_COMPARE;
    compare.max_wait = batcher_redis_now(recovery->batcher) + RECOVERY_MARGIN;
    operation_add(op, id, compare);
    if (entry)
        add_usage(recovery, op, entry);
    if (blocked_for > 2 * RECOVERY_MARGIN)
        operation_add(op, id,
                      (struct item_params){TIMER_ALLOWANCE, .block = blocked_for - RECOVERY_MARGIN,
                                           .opcode = OP_BLOCK});
    if (op->count == 1 && !compare.earlier) {
        operation_free(op);
        return;
    }
    recovery->swept_in_flight += is_swept;
    recovery->in_flight++;
    batcher_submit(recovery->batcher, op, is_swept ? on_swept : on_done, recovery);
}

/* A block can outlast its key's usage. */
static bool may_be_unswept(const struct recovery *recovery, uint64_t id)
{
    const void *entry = cache_find(recovery->cache, id);

    return (entry && entry < map_at(&recovery->cache->memory->entries.map, recovery->slots_left)) ||
           cache_block_left(recovery->cache, id) > 0;
}

static bool restore_if_due(struct recovery *recovery, uint64_t id, bool is_swept)
{
    struct map_item *due = map_find(&recovery->due, id);
    bool is_ahead = recovery->slots_left > 0 && may_be_unswept(recovery, id);

    if ((!due && (!is_ahead || map_find(&recovery->done, id))) ||
        !batcher_can_reach(recovery->batcher, id))
        return false;
    if (due)
        map_remove(&recovery->due, due);
    if (is_ahead)
        map_obtain(&recovery->done, id);
    restore(recovery, id, is_swept);
    return true;
}

void recovery_flush(struct recovery *recovery, uint64_t id)
{
    restore_if_due(recovery, id, false);
}

/* A slow answer only makes the lead seem less. */
static void watch_clock(struct recovery *recovery, nanos redis_now, nanos now)
{
    nanos lead = redis_now - now;
    nanos drift = (now - recovery->lead_at) / DRIFT_SHARE;

    if (!recovery->lead_at)
        recovery->lead = lead;
    recovery->has_clock_jumped |= lead > recovery->lead + drift + RECOVERY_MARGIN;
    if (drift > 0) {
        recovery->lead = MAX(recovery->lead, MIN(lead, recovery->lead + drift));
        recovery->lead_at = now;
    }
}

/* Once Redis's clock has jumped ahead, a key that it lacks may simply have expired there. */
static bool has_vanished(const struct recovery *recovery, const struct item *item)
{
    return item->before.state == RECORD_ABSENT && !recovery->has_clock_jumped &&
           (item->params.block || cache_find(recovery->cache, item->id));
}

void recovery_check(struct recovery *recovery, const struct operation *answered)
{
    watch_clock(recovery, answered->answered_at, cache_moment(recovery->cache).now);
    for (const struct item *item = answered->items; item < answered->items + answered->count;
         item++)
        if (!restore_if_due(recovery, item->id, false) && has_vanished(recovery, item))
            restore(recovery, item->id, false);
}

static bool has_room(const struct recovery *recovery, size_t *effort)
{
    return recovery->swept_in_flight < SWEEP_OPERATIONS && ++*effort <= SWEEP_EFFORT;
}

/* A removal from the cache moves only an entry that the sweep has passed. */
static void sweep_cache(struct recovery *recovery, size_t effort)
{
    const struct memory_store *memory = recovery->cache->memory;

    recovery->slots_left = MIN(recovery->slots_left, memory->entries.map.count);
    while (recovery->slots_left > 0 && has_room(recovery, &effort)) {
        const struct entry *entry = map_at(&memory->entries.map, --recovery->slots_left);
        uint64_t id = entry->item.id;

        if (!(entry->item.tag & ENTRY_SHARED || memory_store_is_block(memory, entry, &id)) ||
            map_find(&recovery->done, id))
            continue;
        if (batcher_can_reach(recovery->batcher, id))
            restore(recovery, id, true);
        else
            map_obtain(&recovery->due, id);
    }
    if (recovery->slots_left == 0)
        map_clear(&recovery->done);
}

void recovery_sweep(struct recovery *recovery)
{
    nanos now = clock_monotonic();
    uint64_t evictions = recovery->backlog->evictions;
    size_t effort = 0;

    /* The cache may still have what the backlog had no room for. */
    if (EXCHANGE(recovery->backlog_evictions, evictions) != evictions)
        recovery_mark_all(recovery);
    if (recovery->swept_in_flight > 0 || now < recovery->next_sweep ||
        !servers_serve_all(recovery->batcher->caller.servers))
        return;
    recovery->swept_at = now;
    for (uint32_t slot = recovery->due.count; slot-- > 0 && has_room(recovery, &effort);)
        restore_if_due(recovery, ((struct map_item *)map_at(&recovery->due, slot))->id, true);
    sweep_cache(recovery, effort);
}
