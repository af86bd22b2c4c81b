#include "base/json.h"

#include <stdarg.h>
#include <sys/param.h>

#include "base/buffer.h"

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

json_t *json_of_string(const char *string)
{
    return json_of_bytes(string, strlen(string));
}

json_t *json_printf(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    return json_of_string(text);
}

char *json_join(const json_t *strings, const char *separator)
{
    char *all = xstrdup("");
    const json_t *item;
    size_t i;

    json_array_foreach (strings, i, item)
        string_append(&all, "%s%s", i ? separator : "", json_string_value(item) ?: "");
    return all;
}

json_t *json_of_time(nanos wall)
{
    return json_string(utc_words("%FT%TZ", wall / SECOND).text);
}

/* The length of the JSON string, number or other byte that `json` starts with. */
static size_t token_length(struct text json)
{
    static const char number[] = "+-.0123456789Ee";
    size_t length = 0;

    if (json.data[0] == '"') {
        for (length = 1; length < json.length && json.data[length] != '"'; length++)
            length += json.data[length] == '\\';
        return MIN(length + 1, json.length);
    }
    while (length < json.length && memchr(number, json.data[length], sizeof number - 1))
        length++;
    return length ?: 1;
}

static bool is_wide_integer(struct text token)
{
    struct text widest =
        token.data[0] == '-' ? TEXT("-9223372036854775808") : TEXT("9223372036854775807");

    for (size_t i = token.data[0] == '-'; i < token.length; i++)
        if (token.data[i] < '0' || token.data[i] > '9')
            return false;
    return token.length == widest.length ? memcmp(token.data, widest.data, token.length) > 0
                                         : token.length > widest.length;
}

json_t *json_load_wide(struct text json, size_t flags)
{
    CLEANUP(buffer_free) struct buffer quoted = {0};
    json_error_t error;
    json_t *tree = json_loadb(json.data, json.length, flags, &error);

    if (tree || json_error_code(&error) != json_error_numeric_overflow)
        return tree;
    for (size_t at = 0; at < json.length;) {
        struct text token = {json.data + at,
                             token_length((struct text){json.data + at, json.length - at})};
        bool is_wide = is_wide_integer(token);

        buffer_add(&quoted, "\"", is_wide);
        buffer_add(&quoted, token.data, token.length);
        buffer_add(&quoted, "\"", is_wide);
        at += token.length;
    }
    return json_loadb(quoted.data, quoted.length, flags, NULL);
}
