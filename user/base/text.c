#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/param.h>

#include "base/memory.h"

/* No keyword is longer, so a longer word is no typo of one. */
enum { MAX_KEYWORD = 40 };

struct text text_cut(struct text *rest, char separator)
{
    struct text piece = *rest;
    const char *at = piece.length ? memchr(piece.data, separator, piece.length) : NULL;

    if (at)
        piece.length = (size_t)(at - piece.data);
    *rest = at ? (struct text){at + 1, rest->length - piece.length - 1} : (struct text){0};
    return piece;
}

bool text_contains(struct text text, struct text piece)
{
    return memmem(text.data, text.length, piece.data, piece.length);
}

static int fold(char letter)
{
    return letter == '-' || letter == ' ' ? '_' : tolower((unsigned char)letter);
}

bool keyword_equal(const char *a, const char *b)
{
    for (; *a && fold(*a) == fold(*b); a++)
        b++;
    return *a == *b;
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t rows = strnlen(a, MAX_KEYWORD), columns = strnlen(b, MAX_KEYWORD);
    size_t cost[MAX_KEYWORD + 1][MAX_KEYWORD + 1] = {0};

    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t best = i + j;

            if (i && j) {
                best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                best = MIN(best, cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

const char *keyword_nearest(const char *word, const char *const *keywords, size_t count)
{
    const char *nearest = NULL;
    size_t least = MAX(strnlen(word, MAX_KEYWORD) / 2, 1) + 1;

    for (size_t i = 0; i < count; i++) {
        size_t distance = edit_distance(word, keywords[i]);

        if (distance < least) {
            least = distance;
            nearest = keywords[i];
        }
    }
    return nearest;
}

char *text_escape(struct text text)
{
    const unsigned char *bytes = (const unsigned char *)text.data;
    char *escaped = xcalloc(text.length + 1, sizeof "\\xNN" - 1), *end = escaped;

    for (size_t i = 0; i < text.length; i++) {
        /* U+0080 to U+009F are control characters too. */
        if (bytes[i] == 0xc2 && i + 1 < text.length && (bytes[i + 1] & 0xe0) == 0x80)
            end += sprintf(end, "\\x%02x", bytes[++i]);
        else if (iscntrl(bytes[i]))
            end += sprintf(end, "\\x%02x", bytes[i]);
        else
            *end++ = text.data[i];
    }
    return escaped;
}

struct words count_words(uint64_t count)
{
    struct words digits = words_printf("%" PRIu64, count), grouped = {0};
    size_t length = strlen(digits.text), used = 0;

    for (size_t i = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            grouped.text[used++] = ',';
        grouped.text[used++] = digits.text[i];
    }
    return grouped;
}

struct words utc_words(const char *format, time_t seconds)
{
    struct words words = {""};
    struct tm date;

    if (gmtime_r(&seconds, &date))
        strftime(words.text, sizeof words.text, format, &date);
    return words;
}

struct words words_printf(const char *format, ...)
{
    struct words words;
    va_list args;

    va_start(args, format);
    vsnprintf(words.text, sizeof words.text, format, args);
    va_end(args);
    return words;
}
