/*
 * Spreads lines that were read together, as after a restart or from a buffered log, over the time
 * that they took. The daemon counts a request when it gets it, so at once they would look like a
 * burst, and earn bans for clients that kept to their limits.
 */
#pragma once

#include <stdbool.h>
#include <sys/param.h>

#include "base/clock.h"

/* Times may be whole seconds, and a line waits for the next look at the file. */
#define PACE_FRESH (2 * SECOND)
/* How much lateness of our own is made up for. */
#define PACE_SLACK (200 * MILLISECOND)

/* All zeros has not started. */
struct pace {
    nanos newest; /* of the times of the lines that have passed */
    nanos passed; /* when that one was due, on the monotonic clock; 0 after pace_rest */
};

/* Whether a line of this time may go now. A backlog runs a sixteenth fast, so that it ends. */
static inline bool pace_pass(struct pace *pace, nanos time, nanos wall, nanos now)
{
    nanos gap = MAX(time - pace->newest, 0);
    bool is_free = pace->passed == 0 || time > wall - PACE_FRESH;
    nanos due = is_free ? now : pace->passed + MIN(gap - gap / 16, MINUTE);

    if (due > now)
        return false;
    pace->newest = MAX(pace->newest, MIN(time, wall));
    pace->passed = MAX(due, now - PACE_SLACK);
    return true;
}

/* Every line has passed, so the next comes as it is written. */
static inline void pace_rest(struct pace *pace)
{
    pace->passed = 0;
}
