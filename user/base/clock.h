/* Time, in nanoseconds. Code that decides takes the time as a parameter; only its callers read a
 * clock. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

typedef int64_t nanos;

#define MICROSECOND ((nanos)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

static inline nanos nanos_of_timespec(struct timespec time)
{
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline nanos clock_read(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return nanos_of_timespec(now);
}

/* Since boot; never steps. */
static inline nanos clock_monotonic(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* The same, counting time asleep. */
static inline nanos clock_boot(void)
{
    return clock_read(CLOCK_BOOTTIME);
}

/* Since the Unix epoch; may step either way. */
static inline nanos clock_wall(void)
{
    return clock_read(CLOCK_REALTIME);
}

/* When the monotonic clock was at zero, on the wall clock. */
static inline nanos clock_monotonic_start(void)
{
    return clock_wall() - clock_monotonic();
}

/* For timers: rounded up, and zero for a span that is already over. */
static inline struct timeval timeval_of(nanos span)
{
    nanos micros = span > 0 ? (span + MICROSECOND - 1) / MICROSECOND : 0;

    return (struct timeval){.tv_sec = micros / 1000000, .tv_usec = micros % 1000000};
}

static inline double seconds_of(nanos span)
{
    return (double)span / SECOND;
}
