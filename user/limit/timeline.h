/*
 * The time that usage is measured in. It equals the wall clock until that steps back, and then goes
 * on at the same pace, so a step neither frees a client nor locks one out.
 */
#pragma once

#include "limit/limit.h"

/* All zeros has not started. */
struct timeline {
    struct moment moment;
    nanos steady; /* the steady clock at the last reading */
};

/* Takes a reading of the wall clock and of one that never steps, which may be coarse. */
nanos timeline_advance(struct timeline *timeline, nanos wall, nanos steady);

/* The same from the system's clocks. */
nanos timeline_read(struct timeline *timeline);

/* Goes on from where an earlier process was, by the wall clock unless that is now behind it. */
void timeline_resume(struct timeline *timeline, struct moment saved);
