/* Where days and months begin and end, for limits that follow the calendar. */
#pragma once

#include "policy/requests/allowance.h"

struct span {
    nanos start;
    nanos end; /* the next one's start */
};

/* Names a zone of the system's database, or NULL for UTC. This sets the process's TZ, so no other
 * thread may be deciding. */
void calendar_use_zone(const char *zone);

/* Months that start on a day from 1 to 31, or on the last of a month that is shorter. */
static inline enum rate_calendar calendar_of_months_from(int day)
{
    return CALENDAR_MONTH + day - 1;
}

static inline int calendar_first_day(enum rate_calendar months)
{
    return (int)months - CALENDAR_MONTH + 1;
}

/* The day or month that holds this wall-clock time. */
struct span calendar_span(enum rate_calendar calendar, nanos wall);
