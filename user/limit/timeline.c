#include "limit/timeline.h"

/* Well above the 10 ms by which the coarsest kernel tick can lag. */
#define LEAST_STEP (50 * MILLISECOND)

nanos timeline_advance(struct timeline *timeline, nanos wall, nanos steady)
{
    struct moment *moment = &timeline->moment;
    nanos passed = steady > timeline->steady ? steady - timeline->steady : 0;
    nanos expected = moment->now + passed - passed % MICROSECOND;

    wall -= wall % MICROSECOND;
    timeline->steady = steady;
    /* A step forward first undoes earlier steps back. Beyond that, time has really passed. */
    if (wall + moment->skew < expected - LEAST_STEP || wall + moment->skew > expected + LEAST_STEP)
        moment->skew = expected > wall + LEAST_STEP ? expected - wall : 0;
    if (wall + moment->skew > moment->now)
        moment->now = wall + moment->skew;
    return moment->now;
}

nanos timeline_read(struct timeline *timeline)
{
    return timeline_advance(timeline, clock_wall(), clock_read(CLOCK_MONOTONIC_COARSE));
}

void timeline_resume(struct timeline *timeline, struct moment saved)
{
    nanos wall = timeline->moment.now - timeline->moment.skew;
    nanos skew = wall + saved.skew < saved.now ? saved.now - wall : saved.skew;

    timeline->moment = (struct moment){wall + skew, skew};
}
