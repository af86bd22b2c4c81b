#include "base/letter_case.h"

#include <limits.h>
#include <locale.h>
#include <pthread.h>
#include <wchar.h>
#include <wctype.h>

#include "base/compiler.h"

static locale_t unicode;

static void open_locale(void)
{
    unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
}

int letter_case_load(struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, open_locale);
    return unicode ? 0 : fail(err, -ENOENT, "this needs the locale C.UTF-8, which is missing");
}

/* Takes one character, and returns the end of what it wrote. */
NEVER_INLINE char *fold_character(struct text *rest, char *out)
{
    locale_t own = uselocale(unicode);
    char lower[MB_LEN_MAX], upper[MB_LEN_MAX];
    struct text folded = {rest->data, 1};
    wchar_t character;
    size_t length = mbrtowc(&character, rest->data, rest->length, &(mbstate_t){0});

    if (length > MB_LEN_MAX) {
        length = 1;
    } else {
        /* By way of upper case, since Greek has two small sigmas. */
        wint_t capital = towupper((wint_t)character);
        size_t lower_length = wcrtomb(lower, (wchar_t)towlower(capital), &(mbstate_t){0});
        size_t upper_length = wcrtomb(upper, (wchar_t)capital, &(mbstate_t){0});

        /* A few letters take more bytes in lower case. */
        folded = lower_length <= upper_length ? (struct text){lower, lower_length}
                                              : (struct text){upper, upper_length};
        if (folded.length > length)
            folded = (struct text){rest->data, length};
    }
    uselocale(own);
    memmove(out, folded.data, folded.length);
    *rest = (struct text){rest->data + length, rest->length - length};
    return out + folded.length;
}

struct text letter_case_fold(struct text text, char *buffer)
{
    char *out = buffer;

    while (text.length > 0) {
        if (text.data[0] & 0x80) {
            out = fold_character(&text, out);
        } else {
            *out++ = ascii_lower(*text.data++);
            text.length--;
        }
    }
    return (struct text){buffer, (size_t)(out - buffer)};
}
