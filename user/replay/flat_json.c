#include "replay/flat_json.h"

/* So many always fit in an integer of jansson's. */
enum { MOST_DIGITS = 18 };

struct scanner {
    const char *at, *end;
};

static char next(const struct scanner *scanner)
{
    return scanner->at < scanner->end ? *scanner->at : '\0';
}

static bool take(struct scanner *scanner, char expected)
{
    bool found = next(scanner) == expected;

    scanner->at += found;
    return found;
}

/* With the spaces around it. */
static bool take_mark(struct scanner *scanner, char mark)
{
    while (take(scanner, ' ')) {
    }

    bool found = take(scanner, mark);
    while (take(scanner, ' ')) {
    }
    return found;
}

static bool take_string(struct scanner *scanner, struct text *text)
{
    if (!take(scanner, '"'))
        return false;

    const char *start = scanner->at, *at = start;
    while (at < scanner->end && (signed char)*at >= ' ' && *at != '"' && *at != '\\')
        at++;
    *text = (struct text){start, (size_t)(at - start)};
    scanner->at = at;
    return take(scanner, '"');
}

/* Appends them to `digits`, and returns how many there were. */
static int take_digits(struct scanner *scanner, uint64_t *digits)
{
    int count = 0;

    for (; next(scanner) >= '0' && next(scanner) <= '9'; count++)
        *digits = *digits * 10 + (uint64_t)(*scanner->at++ - '0');
    return count;
}

/* Between two doubles. It may have been rounded to there, and would then be rounded twice. */
static bool is_halfway(long double number)
{
    long double beyond = 2 * number - (double)number;

    return beyond != number && beyond == (double)beyond;
}

static bool take_number(struct scanner *scanner, struct member *member)
{
    const char *start = scanner->at;
    bool is_negative = take(scanner, '-'), starts_with_zero = next(scanner) == '0';
    uint64_t digits = 0;
    int whole = take_digits(scanner, &digits);
    bool is_real = take(scanner, '.');
    int decimals = take_digits(scanner, &digits);
    long double divisor = is_negative ? -1 : 1;

    if (!whole || (starts_with_zero && whole > 1) || (is_real && !decimals) ||
        whole + decimals > MOST_DIGITS || (is_negative && !digits))
        return false;
    while (decimals-- > 0)
        divisor *= 10;

    long double number = (long double)digits / divisor;
    member->type = is_real ? JSON_REAL : JSON_INTEGER;
    member->number = (double)number;
    member->text = (struct text){start, (size_t)(scanner->at - start)};
    return !is_real || !is_halfway(number);
}

static bool take_word(struct scanner *scanner, struct text word, json_type type,
                      struct member *member)
{
    member->type = type;
    member->text = word;
    for (size_t i = 0; i < word.length; i++)
        if (!take(scanner, word.data[i]))
            return false;
    return true;
}

static bool take_value(struct scanner *scanner, struct member *member)
{
    switch (next(scanner)) {
    case '"':
        member->type = JSON_STRING;
        return take_string(scanner, &member->text);
    case 't':
        return take_word(scanner, TEXT("true"), JSON_TRUE, member);
    case 'f':
        return take_word(scanner, TEXT("false"), JSON_FALSE, member);
    case 'n':
        return take_word(scanner, TEXT("null"), JSON_NULL, member);
    default:
        return take_number(scanner, member);
    }
}

size_t flat_json_split(struct text object, struct member members[MOST_FLAT_MEMBERS])
{
    struct scanner scanner = {object.data, object.data + object.length};
    size_t count = 0;

    for (char mark = '{'; count < MOST_FLAT_MEMBERS && take_mark(&scanner, mark); mark = ',') {
        struct member *member = &members[count++];

        if (!take_string(&scanner, &member->name) || !take_mark(&scanner, ':') ||
            !take_value(&scanner, member))
            return 0;
        for (const struct member *earlier = members; earlier < member; earlier++)
            if (text_equal(earlier->name, member->name))
                return 0;
    }
    return take_mark(&scanner, '}') && scanner.at == scanner.end ? count : 0;
}
