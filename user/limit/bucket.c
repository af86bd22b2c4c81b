/*
 * The token bucket and the leaky bucket, which admit the same requests: the second also delays
 * each until the bucket would have been whole.
 *
 * The level is kept in units times the period, so that it drains by exactly `count` a nanosecond
 * and no rate is rounded. `amount` and `extra` are its low and high words as of `time`. The level
 * never exceeds the burst: an overdrawn bucket has its `time` in the future instead.
 */
#include <sys/param.h>

#include "limit/algorithm.h"

static uint128 level_of(const struct usage *usage)
{
    return (uint128)usage->extra << 64 | usage->amount;
}

static void set_level(struct usage *usage, uint128 level)
{
    usage->amount = (uint64_t)level;
    usage->extra = (uint64_t)(level >> 64);
}

static uint128 scaled(uint64_t units, const struct allowance *allowance)
{
    return (uint128)units * (uint64_t)allowance->period;
}

static void advance(struct usage *usage, const struct allowance *allowance, struct moment moment)
{
    if (moment.now <= usage->time)
        return;
    uint128 drained = (uint128)(uint64_t)(moment.now - usage->time) * allowance->count;
    uint128 level = level_of(usage);
    set_level(usage, level > drained ? level - drained : 0);
    usage->time = moment.now;
}

static uint64_t used(const struct usage *usage, const struct allowance *allowance, nanos now)
{
    return divide_up(level_of(usage), allowance->period);
}

static nanos falls_to(const struct usage *usage, const struct allowance *allowance, uint64_t room)
{
    uint128 excess = level_of(usage) - scaled(room, allowance);
    return usage->time + whole_microseconds_up((nanos)divide_up(excess, allowance->count));
}

static nanos time_of(const struct usage *usage, const struct allowance *allowance, nanos now,
                     uint64_t unit)
{
    return now;
}

static void add(struct usage *usage, const struct allowance *allowance, nanos now, uint64_t cost)
{
    set_level(usage, level_of(usage) + scaled(cost, allowance));
}

void bucket_defer(struct usage *usage, const struct allowance *allowance, nanos now)
{
    uint128 full = scaled(allowance->capacity, allowance);

    if (level_of(usage) <= full)
        return;

    uint128 debt = level_of(usage) - full;
    uint128 most = (uint128)(uint64_t)MAX(now + MAX_DURATION - usage->time, 0) * allowance->count;
    usage->time += whole_microseconds_up((nanos)divide_up(MIN(debt, most), allowance->count));
    set_level(usage, full);
}

void bucket_rewind(struct usage *usage, const struct allowance *allowance, nanos now)
{
    set_level(usage, level_of(usage) + (uint128)(uint64_t)(usage->time - now) * allowance->count);
    usage->time = now;
}

/* From `at` on, the bucket has been giving the charge back by itself. */
static void refund(struct usage *usage, const struct allowance *allowance, struct moment moment,
                   nanos at, uint64_t cost)
{
    uint128 drained = (uint128)(uint64_t)MAX(moment.now - at, 0) * allowance->count;
    uint128 units = scaled(cost, allowance) - MIN(drained, scaled(cost, allowance));

    bucket_rewind(usage, allowance, moment.now);
    set_level(usage, level_of(usage) - MIN(units, level_of(usage)));
    bucket_defer(usage, allowance, moment.now);
}

static nanos whole_at(const struct usage *usage, const struct allowance *allowance)
{
    return falls_to(usage, allowance, 0);
}

nanos allowance_drain_time(const struct allowance *allowance, uint64_t units)
{
    return whole_microseconds_up((nanos)divide_up(scaled(units, allowance), allowance->count));
}

void bucket_spill(struct usage *usage, const struct allowance *allowance)
{
    uint128 full = scaled(allowance->capacity, allowance);
    if (level_of(usage) > full)
        set_level(usage, full);
}

DEFINE_ALGORITHM(token_bucket, no_heap);
DEFINE_ALGORITHM(leaky_bucket, no_heap);
