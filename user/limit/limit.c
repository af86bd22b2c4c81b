#include "limit/limit.h"

#include <sys/param.h>

#include "base/memory.h"
#include "limit/calendar.h"
#include "limit/sliding_window.h"

/* Usage moves to another algorithm or period in this many parts, each dated by its oldest unit. */
enum { CARRIED_PARTS = 50 };

/* Twice this is still exact in a double, so in Lua. */
#define MOST_OVERDRAWN (4 * ALLOWANCE_MAX_COUNT)

#define FUNCTIONS_OF(constant, name, functions) &(functions),
const struct algorithm_functions *const algorithms[] = {ALGORITHM_TABLE(FUNCTIONS_OF)};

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

/* Of a month's count, nothing is known to have been used today. A bucket's level has no period. */
static bool starts_afresh(const struct allowance *from, const struct allowance *to)
{
    return to->period < from->period && !algorithm_keeps_times(from->algorithm) &&
           !(algorithm_is_bucket(from->algorithm) && algorithm_is_bucket(to->algorithm));
}

static struct usage recounted(const struct usage *usage, const struct allowance *from,
                              const struct allowance *to, struct moment moment)
{
    uint64_t used = starts_afresh(from, to) ? 0 : usage_used(usage, from, moment.now);
    uint64_t parts = MIN(used, CARRIED_PARTS);
    struct usage carried = {0};

    usage_advance(&carried, to, moment);

    nanos start = to->algorithm == ALGORITHM_FIXED_WINDOW
                      ? carried.time - allowance_window(to, moment)
                      : moment.now - to->period + MICROSECOND;
    for (uint64_t part = 1, done = 0; part <= parts; part++) {
        nanos time = MIN(usage_time_of(usage, from, moment.now, done + 1), moment.now);
        uint64_t units = (uint64_t)((uint128)used * part / parts) - done;

        done += units;
        if (time >= start || !algorithm_keeps_times(from->algorithm))
            usage_add(&carried, to,
                      to->algorithm == ALGORITHM_SLIDING_WINDOW ? MAX(time, start) : moment.now,
                      units);
    }
    return carried;
}

struct usage usage_carried(const struct usage *usage, const struct allowance *from,
                           const struct allowance *to, struct moment moment)
{
    struct usage carried =
        count_alike(from, to) ? usage_copy(usage, from) : recounted(usage, from, to, moment);

    if (algorithm_is_bucket(to->algorithm)) {
        bucket_rewind(&carried, from, moment.now);
        bucket_spill(&carried, to);
    }
    return carried;
}

struct usage usage_copy(const struct usage *usage, const struct allowance *allowance)
{
    struct usage copy = *usage;

    if (allowance->algorithm == ALGORITHM_SLIDING_WINDOW)
        sliding_window_unshare(&copy);
    return copy;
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

nanos usage_time_of(const struct usage *usage, const struct allowance *allowance, nanos now,
                    uint64_t unit)
{
    return algorithms[allowance->algorithm]->time_of(usage, allowance, now, unit);
}

void usage_add(struct usage *usage, const struct allowance *allowance, nanos now, uint64_t cost)
{
    algorithms[allowance->algorithm]->add(usage, allowance, now, cost);
}

void usage_overdraw(struct usage *usage, const struct allowance *allowance, nanos now,
                    uint64_t cost)
{
    uint64_t used = algorithm_is_bucket(allowance->algorithm) ? 0 : usage->amount;

    if (used < MOST_OVERDRAWN)
        usage_add(usage, allowance, now, MIN(cost, MOST_OVERDRAWN - used));
    if (algorithm_is_bucket(allowance->algorithm))
        bucket_defer(usage, allowance, now);
}

void usage_refund(struct usage *usage, const struct allowance *allowance, struct moment moment,
                  nanos at, uint64_t cost)
{
    algorithms[allowance->algorithm]->refund(usage, allowance, moment, at, cost);
}

nanos usage_whole_at(const struct usage *usage, const struct allowance *allowance)
{
    return algorithms[allowance->algorithm]->whole_at(usage, allowance);
}

size_t usage_heap_bytes(const struct usage *usage, const struct allowance *allowance)
{
    return algorithms[allowance->algorithm]->heap_bytes(usage);
}

bool usage_is_possible(const struct usage *usage, const struct allowance *allowance, nanos now)
{
    if (usage->time < 0 || usage->time - now > 2 * MAX_DURATION)
        return false;
    if (algorithm_keeps_times(allowance->algorithm))
        return usage->amount <= MOST_UNITS_IN_USE;
    if (!algorithm_is_bucket(allowance->algorithm))
        return usage->amount <= MOST_UNITS_IN_USE && usage->extra <= MOST_UNITS_IN_USE;

    struct usage spilled = *usage;
    bucket_spill(&spilled, allowance);
    return spilled.amount == usage->amount && spilled.extra == usage->extra;
}

void usage_clear(struct usage *usage, const struct allowance *allowance)
{
    if (algorithm_keeps_times(allowance->algorithm))
        free(usage->heap);
    *usage = (struct usage){0};
}

nanos allowance_window(const struct allowance *allowance, struct moment moment)
{
    if (allowance->calendar == CALENDAR_NONE)
        return allowance->period;
    struct span span = calendar_span(allowance->calendar, moment.now - moment.skew);
    return span.end - span.start;
}
