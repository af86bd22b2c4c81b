/* libevent's timers, in nanoseconds. */
#pragma once

#include <event2/event.h>

#include "base/clock.h"

/* Restarts it if it is running. */
static inline void timer_start(struct event *timer, nanos span)
{
    struct timeval wait = timeval_of(span);

    event_add(timer, &wait);
}
