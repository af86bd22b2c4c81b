#include "policy/requests/allowance.h"

#include <inttypes.h>

#define ALGORITHM_NAME(constant, name, functions) name,
const char *const algorithm_names[ALGORITHM_COUNT] = {ALGORITHM_TABLE(ALGORITHM_NAME)};

const char *allowance_fault(const struct allowance *allowance)
{
    if ((unsigned)allowance->algorithm >= ALGORITHM_COUNT ||
        (unsigned)allowance->calendar > CALENDAR_LAST)
        return "the algorithm is unknown";
    if (allowance->period <= 0 ||
        (allowance->count == 0 && allowance->algorithm != ALGORITHM_FIXED_WINDOW))
        return "the rate must be above zero";
    if (allowance->capacity == 0 && allowance->count > 0)
        return "the burst must be at least 1";
    if (allowance->count > ALLOWANCE_MAX_COUNT || allowance->capacity > ALLOWANCE_MAX_COUNT)
        return "a rate's count and a burst can be at most 10^15";
    if (allowance->period > MAX_DURATION)
        return "the period can be at most 10 years";
    if (allowance->period % MICROSECOND != 0)
        return "the period must be a whole number of microseconds";
    if ((__int128)allowance->capacity * allowance->period > (__int128)MAX_REFILL * allowance->count)
        return "at this rate the burst would take over 100 years to refill";
    if (allowance->algorithm == ALGORITHM_SLIDING_LOG && allowance->count > ALLOWANCE_MAX_LOG)
        return "a sliding log holds at most 1,000,000; sliding-window has no such bound";
    return NULL;
}

struct words allowance_words(const struct allowance *allowance)
{
    struct words rate = rate_words(
        (struct rate){allowance->count, allowance->period, RATE_COUNT, allowance->calendar});

    if (allowance->capacity == allowance->count)
        return rate;
    return words_printf("%s, burst %" PRIu64, rate.text, allowance->capacity);
}
