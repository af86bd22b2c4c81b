#include "policy/addresses/feed_entry.h"

#include <ctype.h>

#include "base/memory.h"

enum { LONGEST_WORD = 24 };

int address_range_parse(struct text text, struct address_range *range, struct error *err)
{
    struct text rest = text, start = text_trim(text_cut(&rest, '-'));
    struct prefix prefix;

    if (!rest.data || !address_parse(start, &range->first) ||
        !address_parse(text_trim(rest), &range->last)) {
        TRY(prefix_parse(text, &prefix, err));
        *range = (struct address_range){prefix.address, prefix_last(prefix)};
        return 0;
    }
    if (address_is_ipv4(range->first) != address_is_ipv4(range->last))
        return fail(err, -EINVAL, "the range %.*s mixes IPv4 and IPv6", TEXT_ARGS(text));
    if (range->first > range->last)
        return fail(err, -EINVAL, "the range %.*s runs backwards", TEXT_ARGS(text));
    return 0;
}

static size_t count_of(struct text text, char c)
{
    size_t count = 0;

    for (size_t i = 0; i < text.length; i++)
        count += text.data[i] == c;
    return count;
}

static bool is_made_of(struct text text, const char *characters)
{
    for (size_t i = 0; i < text.length; i++)
        if (!strchr(characters, text.data[i]))
            return false;
    return text.length > 0;
}

/* Padding to three digits throughout is for sorting, and is decimal. Any other leading zero may
 * mean octal, as it does to inet_aton. */
static bool parse_address(struct text text, ip_address *address)
{
    uint32_t octets = 0;

    if (address_parse(text, address))
        return true;
    if (text.length != sizeof "000.000.000.000" - 1)
        return false;
    for (size_t at = 0; at < text.length; at += 4) {
        const char *digits = text.data + at;
        int value = (digits[0] - '0') * 100 + (digits[1] - '0') * 10 + digits[2] - '0';

        if (!is_made_of((struct text){digits, 3}, "0123456789") || value > UINT8_MAX ||
            (at > 0 && digits[-1] != '.'))
            return false;
        octets = octets << 8 | (uint32_t)value;
    }
    *address = IPV4_FIRST | octets;
    return true;
}

bool feed_join(struct address_range first, struct address_range last, struct address_range *range)
{
    uint32_t hosts = ~(uint32_t)last.first;

    if (address_is_ipv4(first.first) != address_is_ipv4(last.first))
        return false;
    /* A netmask, of a /8 or less. Nobody ends a range there but at the last address of all. */
    if (address_is_ipv4(last.first) && hosts >> 24 == 0 && (hosts & (hosts + 1)) == 0 &&
        (hosts || (uint32_t)first.first < 0xe0000000))
        *range = (struct address_range){first.first & ~(ip_address)hosts, first.first | hosts};
    else
        *range = (struct address_range){first.first, last.first};
    return range->first <= range->last;
}

static bool parse_range(struct text text, struct address_range *range)
{
    struct text rest = text, start = text_trim(text_cut(&rest, '-'));

    return rest.data && parse_address(start, &range->first) &&
           parse_address(text_trim(rest), &range->last) && range->first <= range->last &&
           address_is_ipv4(range->first) == address_is_ipv4(range->last);
}

static bool parse_prefix(struct text text, struct address_range *range)
{
    struct text length = text, start = text_trim(text_cut(&length, '/'));
    struct address_range first, mask;
    struct error unused;

    if (!length.data || !parse_address(start, &first.first))
        return false;
    if (address_parse(length, &mask.first))
        return address_is_ipv4(mask.first) && (uint32_t)mask.first >> 24 == UINT8_MAX &&
               feed_join(first, mask, range) && range->last - range->first == (uint32_t)~mask.first;
    if (address_range_parse(text, range, &unused) == 0)
        return true;
    return length.length <= 3 &&
           address_range_parse(
               text_of(words_printf("%s/%.*s", address_words(first.first).text, TEXT_ARGS(length))
                           .text),
               range, &unused) == 0;
}

/* 198.51.100.* and 198.51.*.* */
static bool parse_wildcard(struct text text, struct address_range *range)
{
    struct error unused;
    int stars = 0;

    for (; text.length > 2 && memcmp(text.data + text.length - 2, ".*", 2) == 0; stars++)
        text.length -= 2;
    return stars > 0 && stars < 4 && text.length < LONGEST_WORD &&
           address_range_parse(text_of(words_printf("%.*s%.*s/%d", TEXT_ARGS(text), 2 * stars,
                                                    ".0.0.0", 32 - 8 * stars)
                                           .text),
                               range, &unused) == 0;
}

/* 198.51.100.7:8080 and [2001:db8::7]:8080 */
static bool parse_endpoint(struct text text, ip_address *address)
{
    const char *colon = memrchr(text.data, ':', text.length);
    struct text host = {text.data, colon ? (size_t)(colon - text.data) : 0};

    if (host.length < 2 ||
        !is_made_of((struct text){colon + 1, text.length - host.length - 1}, "0123456789"))
        return false;
    if (host.data[0] == '[' && host.data[host.length - 1] == ']')
        return address_parse((struct text){host.data + 1, host.length - 2}, address);
    return !count_of(host, ':') && parse_address(host, address);
}

/* Dates and times have fewer dots and colons. */
static bool resembles_address(struct text text)
{
    struct text rest = text, start = text_cut(&rest, '/');
    size_t dots = count_of(start, '.'), colons = count_of(start, ':');

    if (isdigit((unsigned char)text.data[0]) && (dots >= 3 || (dots == 2 && rest.data)))
        return is_made_of(start, "0123456789.-*:[]");
    return (text_contains(start, TEXT("::")) || (colons >= 6 && colons <= 8)) &&
           is_made_of(start, "0123456789abcdefABCDEF:.-");
}

enum spelling feed_parse(struct text text, struct address_range *range)
{
    if (!text.length || (hex_digit(text.data[0]) < 0 && text.data[0] != ':' && text.data[0] != '['))
        return SPELT_OTHER;
    if (parse_address(text, &range->first) || parse_endpoint(text, &range->first)) {
        range->last = range->first;
        return SPELT_ADDRESS;
    }
    if (parse_prefix(text, range) || parse_range(text, range) || parse_wildcard(text, range))
        return SPELT_RANGE;
    return resembles_address(text) ? SPELT_BROKEN : SPELT_OTHER;
}

int feed_explain_broken(struct text text, struct error *err)
{
    struct address_range range;

    for (size_t i = 0; i + 1 < text.length && count_of(text, '.') == 3; i++)
        if (text.data[i] == '0' && isdigit((unsigned char)text.data[i + 1]) &&
            (i == 0 || text.data[i - 1] == '.'))
            return fail(err, -EINVAL,
                        "\"%.*s\" is not an IP address: a leading zero is octal to some programs, "
                        "so pad every part to three digits, or none",
                        TEXT_ARGS(text_head(text, 100)));
    TRY(address_range_parse(text, &range, err));
    return fail(err, -EINVAL, "cannot read %.*s here", TEXT_ARGS(text_head(text, 100)));
}

bool is_one_of(struct text word, const char *words)
{
    char padded[LONGEST_WORD + 3] = " ";

    if (!word.length || word.length > LONGEST_WORD || memchr(word.data, ' ', word.length))
        return false;
    for (size_t i = 0; i < word.length; i++)
        padded[i + 1] = ascii_lower(word.data[i]);
    padded[word.length + 1] = ' ';
    return strstr(words, padded);
}

/* "start", "ip_start" and "StartAddress" all give "start". */
static struct text without_noun(struct text name)
{
    static const char *const nouns[] = {"_", "-", "address", "addr", "range", "ip"};

    for (size_t i = 0; i < COUNT_OF(nouns); i++) {
        size_t length = strlen(nouns[i]);

        if (name.length > length && strncasecmp(name.data, nouns[i], length) == 0)
            return without_noun((struct text){name.data + length, name.length - length});
        if (name.length > length &&
            strncasecmp(name.data + name.length - length, nouns[i], length) == 0)
            return without_noun((struct text){name.data, name.length - length});
    }
    return name;
}

bool feed_names_start(struct text name)
{
    return name.length <= LONGEST_WORD && is_one_of(without_noun(name), " start first begin ");
}

bool feed_names_end(struct text name)
{
    return name.length <= LONGEST_WORD && is_one_of(without_noun(name), " end last ");
}

enum list_purpose feed_verb(struct text word)
{
    if (word.length < 4 || !isalpha((unsigned char)word.data[0]))
        return LIST_MATCHES;
    if (is_one_of(word, " allow allowed allowlist whitelist accept permit pass require "))
        return LIST_ALLOWS;
    return is_one_of(word, " deny denied denylist blacklist blocklist block drop reject ")
               ? LIST_DENIES
               : LIST_MATCHES;
}

int feed_check_verb(struct feed *feed, enum list_purpose verb, struct text word, struct error *err)
{
    static const char *const effects[] = {[LIST_ALLOWS] = "allows", [LIST_DENIES] = "denies"};
    enum list_purpose wanted = feed->purpose ?: feed->said;

    if (verb && wanted && verb != wanted)
        return fail(err, -EINVAL,
                    "this entry says \"%.*s\", but %s %s its addresses; keep those to allow and "
                    "those to deny in two files",
                    TEXT_ARGS(word),
                    feed->purpose ? "the list that names this file" : "an earlier one",
                    effects[wanted]);
    feed->said = verb ?: feed->said;
    return 0;
}
