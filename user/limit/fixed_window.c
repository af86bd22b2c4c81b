/* N per window. `time` is the window's end and `amount` what was used in it. */
#include <sys/param.h>

#include "limit/calendar.h"
#include "limit/limit.h"

/*
 * A step of the wall clock, or a new time zone, puts the last window's end out of line with the
 * next. Neither function lets that make a sliver of a window with a whole allowance in it.
 */
static nanos next_period_end(nanos last_end, nanos period, struct moment moment)
{
    return (moment.now - last_end < period ? last_end : window_start(moment, period)) + period;
}

static nanos next_calendar_end(nanos last_end, enum rate_calendar calendar, struct moment moment)
{
    struct span span = calendar_span(calendar, moment.now - moment.skew);
    if (span.end + moment.skew - last_end < (span.end - span.start) / 2)
        span = calendar_span(calendar, span.end);
    return span.end + moment.skew;
}

static void advance(struct usage *usage, const struct allowance *allowance, struct moment moment)
{
    if (moment.now < usage->time)
        return;
    nanos last_end = usage->amount > 0 ? usage->time : -MAX_DURATION;
    usage->amount = usage->extra = 0;
    usage->time = allowance->calendar == CALENDAR_NONE
                      ? next_period_end(last_end, allowance->period, moment)
                      : next_calendar_end(last_end, allowance->calendar, moment);
}

static uint64_t used(const struct usage *usage, const struct allowance *allowance, nanos now)
{
    return usage->amount;
}

static nanos falls_to(const struct usage *usage, const struct allowance *allowance, uint64_t room)
{
    return usage->time;
}

static nanos time_of(const struct usage *usage, const struct allowance *allowance, nanos now,
                     uint64_t unit)
{
    return usage->time - allowance->period;
}

static void add(struct usage *usage, const struct allowance *allowance, nanos now, uint64_t cost)
{
    usage->amount += cost;
}

static void refund(struct usage *usage, const struct allowance *allowance, struct moment moment,
                   nanos at, uint64_t cost)
{
    if (at >= usage->time - allowance_window(allowance, moment))
        usage->amount -= MIN(cost, usage->amount);
}

static nanos whole_at(const struct usage *usage, const struct allowance *allowance)
{
    return usage->amount > 0 ? usage->time : 0;
}

DEFINE_ALGORITHM(fixed_window, no_heap);
