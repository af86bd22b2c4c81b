/* Slices of text, and making users' text safe to show. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>

/* Borrowed bytes, with no terminator. */
struct text {
    const char *data;
    size_t length;
};

#define NO_BREAK_SPACE "\u00a0"

#define TEXT(literal) ((struct text){(literal), sizeof(literal) - 1})
/* The arguments for printf's "%.*s". */
#define TEXT_ARGS(text) (int)(text).length, (text).data

/* A short string that a function returns by value: `printf("%s", count_words(n).text)`. */
struct words {
    char text[96];
};

static inline char ascii_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? (char)(c + ('a' - 'A')) : c;
}

/* Its value, or -1. A table, since a branch on each digit of an address would often be wrong. */
static inline int hex_digit(char c)
{
    /* clang-format off */
    static const int8_t plus_one[UINT8_MAX + 1] = {
        ['0'] = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10,
        ['A'] = 11, 12, 13, 14, 15, 16,
        ['a'] = 11, 12, 13, 14, 15, 16};
    /* clang-format on */

    return plus_one[(unsigned char)c] - 1;
}

/* Reads two hex digits, if that is what they are. */
static inline bool hex_byte(const char *digits, char *byte)
{
    int high = hex_digit(digits[0]), low = hex_digit(digits[1]);

    if (high >= 0 && low >= 0)
        *byte = (char)(high << 4 | low);
    return high >= 0 && low >= 0;
}

static inline struct text text_of(const char *string)
{
    return (struct text){string, strlen(string)};
}

static inline bool text_equal(struct text a, struct text b)
{
    return a.length == b.length && (!a.length || memcmp(a.data, b.data, a.length) == 0);
}

/* The same but for ASCII letter case. */
static inline bool text_equal_folded(struct text a, struct text b)
{
    if (a.length != b.length || !a.length)
        return a.length == b.length;
    /* The first byte, or an exact match, spares most the call. */
    return (a.data[0] | 0x20) == (b.data[0] | 0x20) &&
           (memcmp(a.data, b.data, a.length) == 0 || strncasecmp(a.data, b.data, a.length) == 0);
}

static inline bool text_starts_with(struct text text, struct text start)
{
    return text.length >= start.length && memcmp(text.data, start.data, start.length) == 0;
}

/* What follows `prefix`, or NULL if the string does not start with it. */
static inline const char *string_after(const char *string, const char *prefix)
{
    return strncmp(string, prefix, strlen(prefix)) == 0 ? string + strlen(prefix) : NULL;
}

/* Without a leading UTF-8 byte order mark. */
static inline struct text text_without_bom(struct text text)
{
    if (text.length >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0)
        return (struct text){text.data + 3, text.length - 3};
    return text;
}

static inline bool ascii_is_space(char c)
{
    return c <= ' ' && (c == ' ' || (c >= '\t' && c <= '\r'));
}

/* Without leading and trailing ASCII white space. */
static inline struct text text_trim(struct text text)
{
    while (text.length && ascii_is_space(text.data[0]))
        text = (struct text){text.data + 1, text.length - 1};
    while (text.length && ascii_is_space(text.data[text.length - 1]))
        text.length--;
    return text;
}

/* The first `length` bytes at most, without cutting a UTF-8 character in two. */
static inline struct text text_head(struct text text, size_t length)
{
    while (length > 0 && length < text.length && (text.data[length] & 0xc0) == 0x80)
        length--;
    return (struct text){text.data, length < text.length ? length : text.length};
}

/* Without a pair of double quotes around it. */
static inline struct text text_unquote(struct text text)
{
    bool is_quoted = text.length >= 2 && text.data[0] == '"' && text.data[text.length - 1] == '"';

    return is_quoted ? (struct text){text.data + 1, text.length - 2} : text;
}

/* Returns what comes before the first `separator`, or everything, and leaves the rest in `*rest`,
 * whose `data` becomes NULL once the last piece is taken. */
struct text text_cut(struct text *rest, char separator);

bool text_contains(struct text text, struct text piece);

/* Whether two keywords are the same but for letter case and the choice of '-', '_' or ' '. */
bool keyword_equal(const char *a, const char *b);

/* The keyword that `word` is most likely a typo of, or NULL if none is near. */
const char *keyword_nearest(const char *word, const char *const *keywords, size_t count);

/* A copy to free, in which control characters are \xNN: it cannot break a line or drive a
 * terminal. */
char *text_escape(struct text text);

/* "1,234,567". */
struct words count_words(uint64_t count);

/* A time in UTC, by a format of strftime; empty if no date is that late. */
struct words utc_words(const char *format, time_t seconds);

struct words words_printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
