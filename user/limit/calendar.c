#include "limit/calendar.h"

#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

static bool zoned;
static unsigned zone_changes;

void calendar_use_zone(const char *zone)
{
    zoned = zone != NULL;
    if (zoned) {
        setenv("TZ", zone, 1);
        tzset();
    }
    zone_changes++;
}

static int days_in_month(const struct tm *date)
{
    static const int days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};

    return days[date->tm_mon] + (date->tm_mon == 1 && __isleap(date->tm_year + 1900));
}

/* A number that rises with each day or month. */
static int ordinal(enum rate_calendar calendar, time_t time)
{
    struct tm date;
    if (zoned)
        localtime_r(&time, &date);
    else
        gmtime_r(&time, &date);
    int month = date.tm_year * 12 + date.tm_mon;
    if (calendar == CALENDAR_DAY)
        return month * 32 + date.tm_mday;
    return month - (date.tm_mday < MIN(calendar_first_day(calendar), days_in_month(&date)));
}

/* Bisects, as mktime has no one answer where daylight saving skips or repeats midnight. */
static time_t first_second_from(enum rate_calendar calendar, int wanted, time_t before,
                                time_t after)
{
    while (after - before > 1) {
        time_t middle = before + (after - before) / 2;
        if (ordinal(calendar, middle) >= wanted)
            after = middle;
        else
            before = middle;
    }
    return after;
}

struct span calendar_span(enum rate_calendar calendar, nanos wall)
{
    static _Thread_local struct {
        struct span span;
        unsigned zone_changes;
    } cache[CALENDAR_LAST + 1];
    struct span *span = &cache[calendar].span;

    if (wall < span->start || wall >= span->end || cache[calendar].zone_changes != zone_changes) {
        const time_t longer_than_a_month = 33L * 86400;
        time_t now = wall / SECOND;
        int present = ordinal(calendar, now);

        cache[calendar].zone_changes = zone_changes;
        span->start = first_second_from(calendar, present, now - longer_than_a_month, now) * SECOND;
        span->end =
            first_second_from(calendar, present + 1, now, now + longer_than_a_month) * SECOND;
    }
    return *span;
}
