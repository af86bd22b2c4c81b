/* The log: one line an event on standard error, with control characters escaped. Under journald a
 * line carries its priority; elsewhere, the time. Safe on any thread. */
#pragma once

#include <stdbool.h>
#include <syslog.h>

#include "base/clock.h"
#include "base/error.h"

void log_line(int priority, const char *format, ...) PRINTF_LIKE(2);

#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)

/* From now on, each line is an object with "time", "level" and "message". Call it before any other
 * thread starts. */
void log_use_json(void);

/* From now on, a reader that stops makes no caller wait: lines are queued, up to a bound past which
 * they are dropped and counted. Call it before any other thread starts. */
int log_start_queue(struct error *err);

/* Waits until the queue is written, or for this long. */
void log_flush(nanos timeout);

/* Keeps a line that clients can cause from flooding the log. Zero is the right start. */
struct log_throttle {
    nanos opens_at;
};

/* True at most once an `interval`. */
static inline bool log_throttle_pass(struct log_throttle *gate, nanos now, nanos interval)
{
    if (now < gate->opens_at)
        return false;
    gate->opens_at = now + interval;
    return true;
}
