#include "base/secret.h"

#include <ctype.h>
#include <sys/param.h>

enum {
    MIN_SECRET = 8,
    MAX_WORD = 15, /* that people write without a break */
    MAX_SHOWN = 8,
};

bool looks_secret(struct text word)
{
    size_t run = 0, digits = 0, marks = 0;
    bool is_punctuated = false;

    if (word.length < MIN_SECRET ||
        (word.data[0] == '/' && memchr(word.data + 1, '/', word.length - 1)))
        return false;
    for (size_t i = 0; i < word.length; i++) {
        unsigned char c = (unsigned char)word.data[i];

        run = isalnum(c) ? run + 1 : 0;
        /* Digits alone are a number. */
        digits += isdigit(c) != 0;
        if (run > MAX_WORD && digits <= i)
            return true;
        marks += c == '_' || isupper(c);
        is_punctuated |= !isalnum(c) && c != '_' && c != '-';
    }
    if (is_punctuated)
        return false;
    if (word.length > MAX_WORD)
        return digits + marks > 0 && digits < word.length;
    /* 100000kB is a quantity. */
    for (size_t i = 1; i < word.length; i++)
        if (isdigit((unsigned char)word.data[i]) &&
            (isalpha((unsigned char)word.data[0]) || isalpha((unsigned char)word.data[i - 1])))
            return true;
    return false;
}

struct words secret_words(struct text secret)
{
    struct text shown = text_head(secret, MIN(secret.length / 4, MAX_SHOWN));

    return words_printf("%.*s...", TEXT_ARGS(shown));
}

struct words secret_safe_words(const char *word)
{
    struct text text = text_of(word);

    return looks_secret(text) ? secret_words(text)
                              : words_printf("%.*s", TEXT_ARGS(text_head(text, 64)));
}

/* A message may quote only the start of a word. */
static void redact_word(char *message, struct text word)
{
    struct words shown = secret_words(word);
    size_t shown_length = strlen(shown.text), least = MIN(word.length, MAX_WORD + 1);

    for (char *at = message; (at = memmem(at, strlen(at), word.data, least)); at += shown_length) {
        size_t quoted = least;

        while (quoted < word.length && at[quoted] == word.data[quoted])
            quoted++;
        memmove(at + shown_length, at + quoted, strlen(at + quoted) + 1);
        memcpy(at, shown.text, shown_length);
    }
}

void secret_redact(char *message, struct text source)
{
    while (source.data) {
        struct text word = text_cut(&source, ' ');

        if (looks_secret(word))
            redact_word(message, word);
    }
}
