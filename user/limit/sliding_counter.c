/*
 * Two fixed windows, the earlier one weighted by how much of it a sliding window still covers.
 * `time` is the current window's end, `amount` its count and `extra` the previous window's.
 */
#include <sys/param.h>

#include "limit/algorithm.h"

static void advance(struct usage *usage, const struct allowance *allowance, struct moment moment)
{
    if (moment.now < usage->time)
        return;
    if (usage->amount > 0 && moment.now - usage->time < allowance->period)
        *usage = (struct usage){.time = usage->time + allowance->period, .extra = usage->amount};
    else
        *usage =
            (struct usage){window_start(moment, allowance->period) + allowance->period, 0, {0}};
}

static uint64_t used(const struct usage *usage, const struct allowance *allowance, nanos now)
{
    if (usage->extra == 0)
        return usage->amount;
    return usage->amount +
           divide_up((uint128)usage->extra * (uint64_t)(usage->time - now), allowance->period);
}

/* When a count, which fades to nothing over the period that ends at `end`, is down to `room`. */
static nanos fades_to(uint64_t count, uint64_t room, nanos end, nanos period)
{
    return whole_microseconds_up(end - (nanos)((uint128)room * (uint64_t)period / count));
}

static nanos falls_to(const struct usage *usage, const struct allowance *allowance, uint64_t room)
{
    if (usage->amount <= room)
        return fades_to(usage->extra, room - usage->amount, usage->time, allowance->period);
    return fades_to(usage->amount, room, usage->time + allowance->period, allowance->period);
}

static nanos part_of(nanos span, uint64_t units, uint64_t count)
{
    return (nanos)((uint128)(span / MICROSECOND) * units / MAX(count, 1)) * MICROSECOND;
}

/* It takes each window to have been used evenly. */
static nanos time_of(const struct usage *usage, const struct allowance *allowance, nanos now,
                     uint64_t unit)
{
    uint64_t share = used(usage, allowance, now) - usage->amount;
    nanos start = usage->time - allowance->period;

    if (unit <= share)
        return now - allowance->period + part_of(usage->time - now, unit, share);
    return start + part_of(MAX(now - start, 0), unit - share, usage->amount);
}

static void add(struct usage *usage, const struct allowance *allowance, nanos now, uint64_t cost)
{
    usage->amount += cost;
}

static void refund(struct usage *usage, const struct allowance *allowance, struct moment moment,
                   nanos at, uint64_t cost)
{
    nanos start = usage->time - allowance->period;
    uint64_t current = at >= start ? MIN(cost, usage->amount) : 0;

    usage->amount -= current;
    if (at >= start - allowance->period)
        usage->extra -= MIN(cost - current, usage->extra);
}

static nanos whole_at(const struct usage *usage, const struct allowance *allowance)
{
    if (usage->amount > 0)
        return usage->time + allowance->period;
    return usage->extra > 0 ? usage->time : 0;
}

DEFINE_ALGORITHM(sliding_counter, no_heap);
