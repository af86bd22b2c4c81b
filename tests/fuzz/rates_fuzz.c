/* Counts, sizes, durations and rates. What is accepted must read back from its own words. */
#include "fuzz/rig.h"

static void check_rate(const char *text)
{
    struct rate rate, again;

    if (!SUCCEEDS(rate_parse(text, &rate, &err)))
        return;
    REQUIRE(rate.period >= MILLISECOND && rate.period <= MAX_DURATION);
    MUST_SUCCEED(rate_parse(rate_words(rate).text, &again, &err));
    REQUIRE(again.amount == rate.amount && again.period == rate.period);
    REQUIRE(again.unit == rate.unit && again.calendar == rate.calendar);
}

static void check_duration(const char *text)
{
    nanos duration, again;

    if (!SUCCEEDS(duration_parse(text, &duration, &err)))
        return;
    REQUIRE(duration >= 0 && duration <= MAX_DURATION);
    MUST_SUCCEED(duration_parse(duration_words(duration).text, &again, &err));
    REQUIRE(again == duration);
}

static void check_size(const char *text)
{
    uint64_t size, again;

    if (!SUCCEEDS(size_parse(text, &size, &err)))
        return;
    MUST_SUCCEED(size_parse(size_words(size).text, &again, &err));
    REQUIRE(again == size);
}

void fuzz(struct text input)
{
    AUTO_FREE char *text = memcpy(xcalloc(input.length + 1, 1), input.data, input.length);
    uint64_t count;

    check_rate(text);
    check_duration(text);
    check_size(text);
    if (SUCCEEDS(count_parse(text, &count, &err)))
        REQUIRE(count <= MAX_QUANTITY);
}
