#include "replay/file_clock.h"

#include <stdlib.h>

/* Leaves the algorithms room for their longest wait. */
#define LATEST_MOMENT (5000000000 * SECOND)

/* No recording is silent for longer. It leaves room for a trace that waits out a yearly limit. */
#define LONGEST_SILENCE (400 * DAY)

/* After a stray record, the file comes back to just where it was. */
static bool returns_from_step(const struct file_clock *clock, nanos time, nanos max_lateness)
{
    nanos step = llabs(time - clock->latest), since = time - clock->before_step;

    return clock->steps > 0 && step > max_lateness && since > 0 &&
           since < (step > LONGEST_SILENCE ? LONGEST_SILENCE : max_lateness);
}

int file_clock_advance(struct file_clock *clock, nanos time, nanos max_lateness, struct error *err)
{
    struct moment *moment = &clock->moment;

    if (time < 0 || time > LATEST_FILE_TIME)
        return fail(err, -ERANGE, "the time is not between 1970 and 2100");
    time -= time % MICROSECOND;
    if (clock->records++ == 0)
        clock->first = clock->latest = time;
    if (time < clock->latest && clock->latest - time <= max_lateness) {
        clock->late_records++;
        return 0;
    }
    if (returns_from_step(clock, time, max_lateness)) {
        bool fits = moment->now <= time && time - moment->now < max_lateness;

        moment->skew = fits ? 0 : moment->now - clock->before_step;
    } else if (time < clock->latest || time - clock->latest > LONGEST_SILENCE) {
        clock->steps++;
        clock->before_step = clock->latest;
        moment->skew = moment->now - time;
    } else if (time + moment->skew > LATEST_MOMENT) {
        return fail(err, -ERANGE, "the recording's steps in time add up to over a century");
    }
    clock->latest = time;
    moment->now = time + moment->skew;
    return 0;
}
