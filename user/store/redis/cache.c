#include "store/redis/cache.h"

#include <sys/param.h>

#include "limit/algorithm.h"
#include "limit/sliding_window.h"

/* The more, the closer a cached log is to Redis's, and the more memory it takes. */
enum { LOG_STEPS = 8 };

static nanos time_of(int64_t microseconds, struct moment moment)
{
    return microseconds * MICROSECOND + moment.skew;
}

/* Exact for the operation that it answers. Entries between the first and last are spread evenly. */
static struct usage log_of(const struct usage_record *record, const struct allowance *allowance,
                           struct moment moment)
{
    int64_t given = MIN(record->count, record->amount), rest = record->amount - given;
    int64_t span = MAX(record->extra - record->time, 0), steps = MIN(rest, LOG_STEPS);
    struct usage usage = {0};

    if (given > 0)
        usage_add(&usage, allowance, time_of(record->time, moment), (uint64_t)given);
    for (int64_t i = 1; i <= steps; i++)
        usage_add(&usage, allowance, time_of(record->time + span * i / steps, moment),
                  (uint64_t)(rest * i / steps - rest * (i - 1) / steps));
    return usage;
}

static struct usage usage_of(const struct usage_record *record, const struct allowance *counted,
                             struct moment moment)
{
    struct usage usage = {time_of(record->time, moment), (uint64_t)record->amount, {0}};

    if (counted->algorithm == ALGORITHM_SLIDING_LOG)
        return log_of(record, counted, moment);
    if (algorithm_is_bucket(counted->algorithm)) {
        uint128 level = (uint128)record->amount * (uint64_t)counted->period +
                        (uint128)record->extra * MICROSECOND;

        usage.amount = (uint64_t)level;
        usage.extra = (uint64_t)(level >> 64);
    } else if (counted->algorithm == ALGORITHM_SLIDING_COUNTER) {
        usage.extra = (uint64_t)record->extra;
    }
    return usage;
}

/* The script answers with usage that is already carried over to the item's parameters. */
static bool is_valid(const struct usage_record *record, const struct allowance *allowance)
{
    if (record->state != RECORD_PRESENT)
        return record->state == RECORD_ABSENT;
    return record->algorithm == allowance->algorithm && record->calendar == allowance->calendar &&
           record->period * MICROSECOND == allowance->period;
}

/* Where Redis keeps no turns, its level stands for the calls of the other daemons. */
static void take_turns(struct turns *turns, const struct item *item, nanos queue_end,
                       struct moment moment)
{
    const struct usage_record *record = &item->before;

    if (item->params.shares_turns)
        turns_forget(turns, item->id);
    else if (turns_are_booked(turns, item->id, moment.now))
        turns_add(turns, item->id, (struct span){moment.now, queue_end}, moment.now);
    for (size_t i = 0; i < record->turn_count; i++)
        turns_add(
            turns, item->id,
            (struct span){record->turns[i].start + moment.skew, record->turns[i].end + moment.skew},
            moment.now);
}

static bool take(struct memory_store *memory, const struct item *item, struct moment moment)
{
    const struct usage_record *record = &item->before;
    const struct allowance *allowance = &item->params.allowance;
    struct usage usage = {0};

    if (!is_valid(record, allowance))
        return false;
    if (record->state == RECORD_PRESENT)
        usage = usage_of(record, allowance, moment);
    if (record->slots &&
        !sliding_window_unpack(&usage, allowance,
                               (struct text){record->slots, (size_t)record->extra}))
        return false;
    usage_advance(&usage, allowance, moment);
    if (!algorithm_keeps_times(allowance->algorithm) &&
        !usage_is_possible(&usage, allowance, moment.now))
        return false;
    if (allowance->algorithm == ALGORITHM_LEAKY_BUCKET)
        take_turns(&memory->turns, item, usage_whole_at(&usage, allowance), moment);
    /* A fixed window has room for its end on Redis's clock, in microseconds, until it is over. */
    if (allowance->algorithm == ALGORITHM_FIXED_WINDOW)
        usage.extra = (uint64_t)((usage.time - moment.skew) / MICROSECOND);
    memory_store_put(memory, item->id, allowance, usage);
    if (item->params.block)
        memory_store_put_block(
            memory,
            &(struct charge){.id = item->id, .allowance = allowance, .block = item->params.block},
            time_of(record->blocked_until, moment), moment.now);
    return true;
}

/* A sliding counter's previous window is left out. */
static uint64_t counted_now(struct cache *cache, uint64_t id)
{
    struct entries *entries = &cache->memory->entries;
    struct moment moment = cache_moment(cache);
    const struct entry *entry = cache_find(cache, id);

    if (!entry)
        return 0;

    struct allowance allowance = *entries_allowance(entries, entry);
    entry = entries_find(entries, id, &allowance, moment);
    return algorithm_is_bucket(allowance.algorithm)
               ? usage_used(&entry->usage, &allowance, moment.now)
               : entry->usage.amount;
}

uint64_t cache_adjust(struct cache *cache, const struct adjustment *adjustment)
{
    uint64_t before = counted_now(cache, adjustment->id);

    entries_adjust(&cache->memory->entries, adjustment, cache_moment(cache));
    return before - MIN(before, counted_now(cache, adjustment->id));
}

void cache_note_refund(struct cache *cache, const struct adjustment *refund, uint64_t amount)
{
    const struct allowance *allowance = &refund->allowance;
    struct moment moment = cache_moment(cache);
    nanos at = refund->at == NEVER ? moment.now : MIN(refund->at + moment.skew, moment.now);
    bool is_bucket = algorithm_is_bucket(allowance->algorithm);
    struct usage charge = {0};
    nanos until = at + allowance->period;

    if (amount == 0)
        return;
    if (!algorithm_keeps_times(allowance->algorithm)) {
        usage_advance(&charge, allowance, (struct moment){at, moment.skew});
        usage_overdraw(&charge, allowance, at, amount);
        until = is_bucket ? usage_whole_at(&charge, allowance) : charge.time;
    }

    struct early_refunds *noted = map_obtain(&cache->early_refunds, refund->id);
    if (noted->until <= moment.now)
        *noted = (struct early_refunds){noted->item, .charged_at = at};
    if (until > moment.now) {
        noted->amount += amount;
        noted->charged_at = MIN(noted->charged_at, at);
        noted->until = MAX(noted->until, until);
    }
}

void cache_forget_refunds(struct cache *cache, uint64_t id)
{
    struct early_refunds *noted = map_find(&cache->early_refunds, id);

    if (noted)
        map_remove(&cache->early_refunds, noted);
}

struct early_refunds cache_early_refunds(const struct cache *cache, uint64_t id, nanos time)
{
    const struct early_refunds *noted = map_find(&cache->early_refunds, id);

    return noted && noted->until > time ? *noted : (struct early_refunds){0};
}

bool cache_update(struct cache *cache, const struct operation *op)
{
    bool all_valid = true;

    cache->skew = cache_moment(cache).now - op->answered_at;
    for (size_t i = 0; i < op->count; i++) {
        all_valid &= take(cache->memory, &op->items[i], cache_moment(cache));
        cache_forget_refunds(cache, op->items[i].id);
    }
    return all_valid;
}

void cache_transact(struct cache *cache, const struct transaction *transaction, bool only_looks)
{
    struct transaction local = *transaction;

    local.moment = cache_moment(cache);
    local.only_looks |= only_looks;
    cache->memory->store.transact(&cache->memory->store, &local);
}
