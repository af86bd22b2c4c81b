#include "base/json.h"

#include <stdarg.h>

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
