/* Turns the timestamps of a recording, which may be out of order, into a monotonic clock. */
#pragma once

#include "base/error.h"
#include "limit/timeline.h"

/* Times from 1970 to about 2100 can be replayed. */
#define LATEST_FILE_TIME (4200000000 * SECOND)

/* All zeros has not started. */
struct file_clock {
    struct moment moment;
    nanos first;       /* the first record's time */
    nanos latest;      /* the latest record's since the last step */
    nanos before_step; /* the same just before it */
    uint64_t records, late_records, steps;
};

/*
 * A record up to `max_lateness` behind the latest was only written late, and counts as happening at
 * that one's time. Further back, or over 400 days ahead, the clock has stepped: time goes on from
 * where it was.
 */
int file_clock_advance(struct file_clock *clock, nanos time, nanos max_lateness, struct error *err);
