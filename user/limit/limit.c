#include "limit/limit.h"

#include "limit/algorithm.h"
#include "limit/calendar.h"
#include "limit/sliding_log.h"

#define FUNCTIONS_OF(constant, name, functions) &(functions),
static const struct algorithm_functions *const algorithms[] = {ALGORITHM_TABLE(FUNCTIONS_OF)};

void usage_advance(struct usage *usage, const struct allowance *allowance, struct moment moment)
{
    algorithms[allowance->algorithm]->advance(usage, allowance, moment);
}

static bool count_alike(const struct allowance *a, const struct allowance *b)
{
    return a->algorithm == b->algorithm && a->period == b->period && a->calendar == b->calendar;
}

bool usage_carries_as_is(const struct usage *usage, const struct allowance *from,
                         const struct allowance *to, nanos now)
{
    return count_alike(from, to) &&
           (!algorithm_is_bucket(to->algorithm) ||
            (from->count == to->count && usage_used(usage, from, now) <= to->capacity));
}

struct usage usage_carried(const struct usage *usage, const struct allowance *from,
                           const struct allowance *to, struct moment moment)
{
    struct usage carried = *usage;

    if (!count_alike(from, to)) {
        uint64_t lump = usage_used(usage, from, moment.now);

        carried = (struct usage){0};
        usage_advance(&carried, to, moment);
        if (lump > 0)
            usage_add(&carried, to, moment.now, lump);
    }
    if (algorithm_is_bucket(to->algorithm))
        bucket_spill(&carried, to);
    return carried;
}

uint64_t usage_used(const struct usage *usage, const struct allowance *allowance, nanos now)
{
    return algorithms[allowance->algorithm]->used(usage, allowance, now);
}

nanos usage_wait(const struct usage *usage, const struct allowance *allowance, nanos now,
                 uint64_t cost)
{
    if (cost > allowance->capacity)
        return NEVER;
    uint64_t room = allowance->capacity - cost;
    return algorithms[allowance->algorithm]->falls_to(usage, allowance, room) - now;
}

void usage_add(struct usage *usage, const struct allowance *allowance, nanos now, uint64_t cost)
{
    algorithms[allowance->algorithm]->add(usage, allowance, now, cost);
}

nanos usage_whole_at(const struct usage *usage, const struct allowance *allowance)
{
    return algorithms[allowance->algorithm]->whole_at(usage, allowance);
}

bool usage_is_possible(const struct usage *usage, const struct allowance *allowance, nanos now)
{
    /* A lump can exceed any capacity, and a counter holds two windows' worth. */
    const uint64_t most = 1024 * ALLOWANCE_MAX_COUNT;

    if (usage->time < 0 || usage->time - now > 2 * MAX_DURATION)
        return false;
    if (!algorithm_is_bucket(allowance->algorithm))
        return usage->amount <= most && usage->extra <= most;

    struct usage spilled = *usage;
    bucket_spill(&spilled, allowance);
    return spilled.amount == usage->amount && spilled.extra == usage->extra;
}

void usage_clear(struct usage *usage, const struct allowance *allowance)
{
    if (allowance->algorithm == ALGORITHM_SLIDING_LOG)
        sliding_log_free(usage);
    *usage = (struct usage){0};
}

nanos allowance_window(const struct allowance *allowance, struct moment moment)
{
    if (allowance->calendar == CALENDAR_NONE)
        return allowance->period;
    struct span span = calendar_span(allowance->calendar, moment.now - moment.skew);
    return span.end - span.start;
}
