#include "base/json.h"

#include <float.h>
#include <math.h>

json_t *json_of_bytes(const char *bytes, size_t length)
{
    json_t *string = json_stringn(length ? bytes : "", length);

    if (string)
        return string;

    AUTO_FREE unsigned char *ascii = xcalloc(length, 1);
    for (size_t i = 0; i < length; i++)
        ascii[i] = bytes[i] & 0x80 ? '?' : (unsigned char)bytes[i];
    return must(json_stringn((const char *)ascii, length));
}

struct words json_real_words(double number)
{
    /* One digit more keeps the largest cost, 10^15, free of an exponent. */
    for (int digits = DBL_DIG + (fabs(number) >= 1e15);; digits++) {
        struct words words = words_printf("%.*g", digits, number);

        if (digits == DBL_DECIMAL_DIG || strtod(words.text, NULL) == number)
            return words;
    }
}
