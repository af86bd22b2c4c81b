#include "logs/timestamp.h"

/* Once a take fails, so do all later ones. */
struct scanner {
    const char *at, *end;
    bool failed;
};

static bool next_is_digit(const struct scanner *scanner)
{
    return scanner->at < scanner->end && *scanner->at >= '0' && *scanner->at <= '9';
}

static bool skip(struct scanner *scanner, char expected)
{
    if (scanner->at == scanner->end || *scanner->at != expected)
        return false;
    scanner->at++;
    return true;
}

static void take(struct scanner *scanner, char expected)
{
    scanner->failed |= !skip(scanner, expected);
}

static int64_t take_number(struct scanner *scanner, int most_digits, int64_t least, int64_t most)
{
    int64_t number = 0;

    scanner->failed |= !next_is_digit(scanner);
    for (; most_digits > 0 && next_is_digit(scanner); most_digits--)
        number = number * 10 + (*scanner->at++ - '0');
    scanner->failed |= number < least || number > most;
    return scanner->failed ? least : number;
}

static nanos take_fraction(struct scanner *scanner)
{
    nanos fraction = 0;

    if (skip(scanner, '.') || skip(scanner, ','))
        for (nanos unit = SECOND / 10; next_is_digit(scanner); unit /= 10)
            fraction += (*scanner->at++ - '0') * unit;
    return fraction;
}

static int take_month_name(struct scanner *scanner)
{
    static const char names[] = "janfebmaraprmayjunjulaugsepoctnovdec";
    const char *at = scanner->at;

    for (int month = 0; month < 12 && scanner->end - at >= 3; month++) {
        const char *name = names + 3 * month;

        if ((at[0] | ' ') == name[0] && (at[1] | ' ') == name[1] && (at[2] | ' ') == name[2]) {
            scanner->at += 3;
            return month + 1;
        }
    }
    scanner->failed = true;
    return 1;
}

/* Lines come by the million with the same date, so the last one's answer is kept. */
static nanos start_of_day(struct scanner *scanner, int64_t year, int64_t month, int64_t day)
{
    static int64_t known_date;
    static nanos known_start;
    int64_t date = (year * 100 + month) * 100 + day;

    if (date != known_date) {
        struct tm parts = {
            .tm_year = (int)year - 1900, .tm_mon = (int)month - 1, .tm_mday = (int)day};
        time_t start = timegm(&parts);

        if (parts.tm_mday != day) {
            scanner->failed = true;
            return 0;
        }
        known_date = date;
        known_start = start * SECOND;
    }
    return known_start;
}

static nanos take_date(struct scanner *scanner, bool is_iso, char separator)
{
    int64_t first = is_iso ? take_number(scanner, 4, 1970, 2200) : take_number(scanner, 2, 1, 31);

    take(scanner, separator);
    int64_t month = is_iso ? take_number(scanner, 2, 1, 12) : take_month_name(scanner);
    take(scanner, separator);
    int64_t last = is_iso ? take_number(scanner, 2, 1, 31) : take_number(scanner, 4, 1970, 2200);
    return start_of_day(scanner, is_iso ? first : last, month, is_iso ? last : first);
}

static nanos take_time_of_day(struct scanner *scanner)
{
    nanos time = take_number(scanner, 2, 0, 23) * HOUR;

    take(scanner, ':');
    time += take_number(scanner, 2, 0, 59) * MINUTE;
    take(scanner, ':');
    time += take_number(scanner, 2, 0, 60) * SECOND;
    return time + take_fraction(scanner);
}

static nanos take_zone(struct scanner *scanner, nanos otherwise)
{
    skip(scanner, ' ');
    if (scanner->at == scanner->end)
        return otherwise;

    struct text name = {scanner->at, (size_t)(scanner->end - scanner->at)};
    if (text_equal_folded(name, TEXT("Z")) || text_equal(name, TEXT("GMT")) ||
        text_equal(name, TEXT("UTC"))) {
        scanner->at = scanner->end;
        return 0;
    }

    bool is_west = skip(scanner, '-');
    if (!is_west)
        take(scanner, '+');

    nanos offset = take_number(scanner, 2, 0, 23) * HOUR;
    if (skip(scanner, ':') || next_is_digit(scanner))
        offset += take_number(scanner, 2, 0, 59) * MINUTE;
    return is_west ? -offset : offset;
}

/* From 2001 on, the size of a time tells its unit. Programs keep such times in doubles, which hold
 * them to a quarter of a microsecond, so it is rounded to a whole one. */
static nanos take_unix_time(struct scanner *scanner)
{
    const int64_t year_2001 = 1000000000, year_2200 = 7258118400;
    int64_t count = take_number(scanner, 18, 0, INT64_MAX);
    nanos unit = SECOND;

    if (next_is_digit(scanner) && count < year_2200 * (SECOND / 10))
        count = count * 10 + (*scanner->at++ - '0');
    while (unit > 1 && count >= year_2001 * (SECOND / unit) * 1000)
        unit /= 1000;
    if (count >= year_2200 * (SECOND / unit)) {
        scanner->failed = true;
        return 0;
    }

    nanos time = count * unit + take_fraction(scanner) * unit / SECOND + MICROSECOND / 2;
    return time - time % MICROSECOND;
}

bool timestamp_parse(struct text text, nanos zone, nanos *time)
{
    if (text.length > 5 && text.data[3] == ',' && text.data[0] > '9')
        text = (struct text){text.data + 5, text.length - 5};

    struct scanner scanner = {text.data, text.data + text.length, false};
    size_t digits = 0;
    while (digits < text.length && digits < 5 && text.data[digits] >= '0' &&
           text.data[digits] <= '9')
        digits++;

    char separator = digits < text.length ? text.data[digits] : '\0';
    if (separator == '-' || separator == '/' || separator == ' ') {
        *time = take_date(&scanner, digits == 4, separator);
        if (!skip(&scanner, ':') && !skip(&scanner, 'T') && !skip(&scanner, 't'))
            take(&scanner, ' ');
        *time += take_time_of_day(&scanner);
        *time -= take_zone(&scanner, zone);
    } else {
        *time = take_unix_time(&scanner);
    }
    return !scanner.failed && scanner.at == scanner.end;
}
