/* Counts, sizes, durations and rates as people write them. Nothing is rounded, clamped or wrapped:
 * a value that does not fit, or that has two readings, is an error. */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#define MAX_QUANTITY UINT64_C(1000000000000000000)
#define MAX_DURATION (3660 * DAY)
/* The length of a month wherever the calendar is not followed. */
#define NOMINAL_MONTH (30 * DAY)

enum rate_unit {
    RATE_COUNT, /* packets or requests */
    RATE_BYTES,
    RATE_BITS,
};

enum rate_calendar {
    CALENDAR_NONE,
    CALENDAR_DAY,   /* the period is written as one day; 24h is not one */
    CALENDAR_MONTH, /* the period is written as one month */
    /* Months that start on the 2nd to the 31st follow. */
    CALENDAR_LAST = CALENDAR_MONTH + 30,
};

/* `amount` may be 0. A fraction lengthens the period: 0.5/s is 1/2s. */
struct rate {
    uint64_t amount;
    nanos period; /* from 1 ms to MAX_DURATION */
    enum rate_unit unit;
    enum rate_calendar calendar;
};

/* 1000, 1_000, 10k, 1.5M. */
int count_parse(const char *text, uint64_t *count, struct error *err);
/* 1500, 64kB, 256MiB, 8Mbit; in bytes. */
int size_parse(const char *text, uint64_t *bytes, struct error *err);
/* 200ms, 90s, 10min, 10m, 1h30min, 2 days. */
int duration_parse(const char *text, nanos *duration, struct error *err);
/* 100/s, 5/10s, 10 per minute, 10MB/s, 80Mbit/s, 80Mbps, 5kpps. */
int rate_parse(const char *text, struct rate *rate, struct error *err);

/* Each is exact, and reads back as the same value. */
struct words size_words(uint64_t bytes);
struct words duration_words(nanos duration);
struct words rate_words(struct rate rate);
