#include "policy/syntax/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>
#include <sys/param.h>

#include "base/memory.h"

typedef unsigned __int128 wide;

/* digits / divisor, exactly as written. */
struct number {
    wide digits;
    uint64_t divisor;
};

struct amount {
    struct number number;
    enum rate_unit unit;
    bool per_second; /* the unit says so itself, as in pps */
};

/* Each list is of words between spaces; the first word is the one that is printed. */
static const struct time_unit {
    nanos length;
    const char *names;
} time_units[] = {
    {NOMINAL_MONTH, "month months mo mon"},
    {7 * DAY, "week weeks w wk"},
    {DAY, "day days d"},
    {HOUR, "h hr hrs hour hours"},
    {MINUTE, "min mins minute minutes m"},
    {SECOND, "s sec secs second seconds"},
    {MILLISECOND, "ms msec millisecond milliseconds"},
    {MICROSECOND, "us"},
    {1, "ns"},
};

static const struct multiple {
    uint64_t factor;
    const char *name;
} multiples[] = {
    {UINT64_C(1) << 40, "Ti"},
    {UINT64_C(1000000000000), "T"},
    {1 << 30, "Gi"},
    {1000000000, "G"},
    {1 << 20, "Mi"},
    {1000000, "M"},
    {1 << 10, "Ki"},
    {1000, "k"},
    {1, ""},
};

static bool is_among(struct text word, const char *names)
{
    for (struct text rest = text_of(names); rest.data;)
        if (text_equal_folded(text_cut(&rest, ' '), word))
            return true;
    return false;
}

static void skip_spaces(const char **at)
{
    while (isspace((unsigned char)**at))
        (*at)++;
}

static struct text take_word(const char **at)
{
    skip_spaces(at);

    struct text word = {*at, 0};
    while (isalpha((unsigned char)word.data[word.length]))
        word.length++;
    *at += word.length;
    return word;
}

static size_t digits_at(const char *at)
{
    return strspn(at, "0123456789");
}

/* The digits behind a decimal point or comma. 1.000 and 1,000 are a thousand in one country and
 * one in the next; a mark that comes twice can only group. */
static int check_mark(const char *start, const char *mark, bool *groups, struct error *err)
{
    size_t before = digits_at(start);
    bool three = digits_at(mark + 1) == 3, first = start + before == mark;

    *groups = three && (mark[4] == *mark || (mark - start > 4 && mark[-4] == *mark));
    if (three && first && !*groups && before && before <= 3 && *start != '0')
        return fail(err, -EINVAL,
                    "%.*s is ambiguous: write %.*s%.3s for the whole number, or %.*s.%.3s0 for the "
                    "fraction",
                    (int)before + 4, start, (int)before, start, mark + 1, (int)before, start,
                    mark + 1);
    return 0;
}

static int take_number(const char **at, struct number *number, struct error *err)
{
    skip_spaces(at);

    const char *start = *at;
    bool fraction = false;

    *number = (struct number){.divisor = 1};
    if (**at == '-')
        return fail(err, -EINVAL, "it cannot be negative");
    if (!digits_at(*at + (**at == '.')))
        return fail(err, -EINVAL, "expected a number");
    for (;; (*at)++) {
        if (isdigit((unsigned char)**at)) {
            number->digits = number->digits * 10 + (unsigned)(**at - '0');
            number->divisor *= fraction ? 10 : 1;
            if (number->digits > MAX_QUANTITY || number->divisor > (uint64_t)SECOND)
                return fail(err, -ERANGE, "the number has too many digits");
        } else if ((**at == '.' || **at == ',') && !fraction && digits_at(*at + 1)) {
            bool groups;

            TRY(check_mark(start, *at, &groups, err));
            fraction = !groups;
        } else if (!**at || !strchr("_' ", **at) ||
                   (**at == '_' ? !digits_at(*at + 1) : digits_at(*at + 1) != 3)) {
            return 0;
        }
    }
}

static bool unit_read(struct text word, struct amount *amount)
{
    if (!word.length || is_among(word, "p pkt pkts packet packets r req reqs request requests"))
        amount->unit = RATE_COUNT;
    else if (is_among(word, "pps rps qps"))
        amount->per_second = true;
    else if (is_among(word, "bit bits"))
        amount->unit = RATE_BITS;
    else if (is_among(word, "byte bytes") || text_equal(word, TEXT("B")))
        amount->unit = RATE_BYTES;
    else if (text_equal(word, TEXT("bps")))
        *amount = (struct amount){amount->number, RATE_BITS, true};
    else if (text_equal(word, TEXT("Bps")))
        *amount = (struct amount){amount->number, RATE_BYTES, true};
    else
        return false;
    return true;
}

/* A number, then an optional multiple and unit: 10, 10k, 10 MiB, 10Mbit, 10kpps. */
static int take_amount(const char **at, struct amount *amount, struct error *err)
{
    *amount = (struct amount){0};
    TRY(take_number(at, &amount->number, err));

    const char *after_number = *at;
    struct text word = take_word(at);

    if (is_among(word, "per")) {
        *at = after_number;
        return 0;
    }
    for (const struct multiple *m = multiples; m < multiples + COUNT_OF(multiples); m++) {
        size_t length = strlen(m->name);

        if (length > word.length || strncasecmp(word.data, m->name, length) != 0)
            continue;

        struct text unit = {word.data + length, word.length - length};
        if (text_equal(unit, TEXT("b")) || text_equal(unit, TEXT("BPS")))
            return fail(err, -EINVAL, "%.*s is ambiguous: write %sbit for bits or %sB for bytes",
                        TEXT_ARGS(word), m->name, m->name);
        if (unit_read(unit, amount)) {
            amount->number.digits *= m->factor;
            if (amount->number.digits / amount->number.divisor > MAX_QUANTITY)
                return fail(err, -ERANGE, "it is too large");
            return 0;
        }
    }
    return fail(err, -EINVAL, "unknown unit \"%.*s\"", TEXT_ARGS(word));
}

static int expect_end(const char *at, struct error *err)
{
    skip_spaces(&at);
    return *at ? fail(err, -EINVAL, "unexpected \"%.20s\"", at) : 0;
}

static int whole_amount(const char *at, bool is_size, uint64_t *value, struct error *err)
{
    struct amount amount;

    TRY(take_amount(&at, &amount, err));
    TRY(expect_end(at, err));
    if (amount.per_second || (!is_size && amount.unit != RATE_COUNT))
        return fail(err, -EINVAL, "that unit does not fit here");

    wide divisor = (wide)amount.number.divisor * (amount.unit == RATE_BITS ? 8 : 1);
    if (amount.number.digits % divisor)
        return fail(err, -EINVAL, "it is not whole");
    *value = (uint64_t)(amount.number.digits / divisor);
    return 0;
}

static int explain(int code, const char *text, const char *what, struct error *err)
{
    return code < 0 ? fail_within(err, code, "\"%.60s\" is not %s", text, what) : 0;
}

int count_parse(const char *text, uint64_t *count, struct error *err)
{
    return explain(whole_amount(text, false, count, err), text, "a whole number", err);
}

int size_parse(const char *text, uint64_t *bytes, struct error *err)
{
    return explain(whole_amount(text, true, bytes, err), text, "a size such as 64kB", err);
}

/* One number and its unit. In a period the number may be left out. */
static int take_span(const char **at, bool is_period, nanos *span, const struct time_unit **unit,
                     struct error *err)
{
    struct number number = {1, 1};

    skip_spaces(at);
    if (!is_period || !isalpha((unsigned char)**at))
        TRY(take_number(at, &number, err));

    struct text word = take_word(at);
    if (text_equal(word, TEXT("M")) || (is_period && text_equal(word, TEXT("m"))))
        return fail(err, -EINVAL, "%.*s is ambiguous: write min for minutes or month for months",
                    TEXT_ARGS(word));
    for (*unit = time_units; *unit < time_units + COUNT_OF(time_units); (*unit)++) {
        if (!is_among(word, (*unit)->names))
            continue;

        wide length = number.digits * (wide)(*unit)->length / number.divisor + (wide)*span;
        if (length > MAX_DURATION)
            return fail(err, -ERANGE, "it is longer than ten years");
        *span = (nanos)length;
        return 0;
    }
    return fail(err, -EINVAL, "it needs a unit of time: ms, s, min, h, day, week or month");
}

static int read_duration(const char *at, nanos *duration, struct error *err)
{
    const struct time_unit *unit;

    *duration = 0;
    if (strcmp(at, "0") == 0)
        return 0;
    do {
        TRY(take_span(&at, false, duration, &unit, err));
        skip_spaces(&at);
    } while (isdigit((unsigned char)*at));
    return expect_end(at, err);
}

int duration_parse(const char *text, nanos *duration, struct error *err)
{
    return explain(read_duration(text, duration, err), text, "a duration such as 10min", err);
}

static int take_period(const char **at, struct rate *rate, struct error *err)
{
    const struct time_unit *unit;

    skip_spaces(at);
    if (**at == '/')
        (*at)++;
    else if (!is_among(take_word(at), "per"))
        return fail(err, -EINVAL, "it needs a period");
    TRY(take_span(at, true, &rate->period, &unit, err));
    if (rate->period == unit->length && unit->length == DAY)
        rate->calendar = CALENDAR_DAY;
    if (rate->period == unit->length && unit->length == NOMINAL_MONTH)
        rate->calendar = CALENDAR_MONTH;
    return 0;
}

static int read_rate(const char *at, struct rate *rate, struct error *err)
{
    struct amount amount;

    TRY(take_amount(&at, &amount, err));
    *rate = (struct rate){.unit = amount.unit, .period = amount.per_second ? SECOND : 0};
    if (!amount.per_second)
        TRY(take_period(&at, rate, err));
    TRY(expect_end(at, err));

    struct number number = amount.number;
    for (uint64_t factor = 2; factor <= 5; factor += 3) {
        for (; number.digits % factor == 0 && number.divisor % factor == 0; number.digits /= factor)
            number.divisor /= factor;
    }
    /* N is also the burst, or a window's allowance, and must stay near what was written. */
    if (number.digits > MIN(MAX_QUANTITY, 10 * (number.digits / number.divisor + 1)) ||
        (wide)rate->period * number.divisor > MAX_DURATION)
        return fail(err, -ERANGE,
                    "the fraction is too fine; write a whole number over a longer period");
    if (number.divisor > 1)
        rate->calendar = CALENDAR_NONE;
    rate->amount = (uint64_t)number.digits;
    rate->period *= (nanos)number.divisor;
    return rate->period < MILLISECOND ? fail(err, -ERANGE, "the period is under 1ms") : 0;
}

int rate_parse(const char *text, struct rate *rate, struct error *err)
{
    return explain(read_rate(text, rate, err), text, "a rate such as 100/s", err);
}

/* With the multiple that gives the smallest whole number. */
static struct words scaled_words(uint64_t value, const char *unit)
{
    const struct multiple *m = multiples;

    while (m->factor > 1 && (!value || value % m->factor))
        m++;
    return words_printf("%" PRIu64 "%s%s", value / m->factor, m->name, unit);
}

struct words size_words(uint64_t bytes)
{
    return scaled_words(bytes, "B");
}

/* Days at most: 30day and 24h say what month and day would leave to the calendar. */
static struct words span_words(nanos span, nanos longest, bool bare_one)
{
    const struct time_unit *unit = time_units;

    while (unit->length > longest || span % unit->length)
        unit++;

    int letters = (int)strcspn(unit->names, " ");
    nanos count = span / unit->length;
    if (bare_one && count == 1)
        return words_printf("%.*s", letters, unit->names);
    return words_printf("%" PRId64 "%.*s%s", count, letters, unit->names,
                        unit->length >= DAY && count != 1 ? "s" : "");
}

struct words duration_words(nanos duration)
{
    return span_words(duration, duration ? DAY : SECOND, false);
}

struct words rate_words(struct rate rate)
{
    nanos longest = rate.calendar || rate.period != DAY ? DAY : HOUR;
    struct words period =
        span_words(rate.period, rate.calendar >= CALENDAR_MONTH ? NOMINAL_MONTH : longest, true);

    if (rate.unit == RATE_COUNT)
        return words_printf("%" PRIu64 "/%s", rate.amount, period.text);
    return words_printf(
        "%s/%s", scaled_words(rate.amount, rate.unit == RATE_BITS ? "bit" : "B").text, period.text);
}
