#include "replay/timestamp.h"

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

static nanos take_date(struct scanner *scanner, bool is_iso)
{
    int64_t first = is_iso ? take_number(scanner, 4, 1970, 2200) : take_number(scanner, 2, 1, 31);

    take(scanner, is_iso ? '-' : '/');
    int64_t month = is_iso ? take_number(scanner, 2, 1, 12) : take_month_name(scanner);
    take(scanner, is_iso ? '-' : '/');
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

static nanos take_zone(struct scanner *scanner)
{
    skip(scanner, ' ');
    if (scanner->at == scanner->end || skip(scanner, 'Z') || skip(scanner, 'z'))
        return 0;

    bool is_west = skip(scanner, '-');
    if (!is_west)
        take(scanner, '+');

    nanos offset = take_number(scanner, 2, 0, 23) * HOUR;
    if (skip(scanner, ':') || next_is_digit(scanner))
        offset += take_number(scanner, 2, 0, 59) * MINUTE;
    return is_west ? -offset : offset;
}

bool timestamp_parse(struct text text, nanos *time)
{
    struct scanner scanner = {text.data, text.data + text.length, false};
    bool is_iso = text.length > 4 && text.data[4] == '-';

    if (is_iso || (text.length > 2 && (text.data[1] == '/' || text.data[2] == '/'))) {
        *time = take_date(&scanner, is_iso);
        if (!skip(&scanner, ':') && !skip(&scanner, 'T') && !skip(&scanner, 't'))
            take(&scanner, ' ');
        *time += take_time_of_day(&scanner);
        *time -= take_zone(&scanner);
    } else {
        *time = take_number(&scanner, 10, 0, INT64_MAX / SECOND - 1) * SECOND;
        *time += take_fraction(&scanner);
    }
    return !scanner.failed && scanner.at == scanner.end;
}
