#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void compose(struct error *err, const char *format, va_list args, const char *cause)
{
    struct error next;
    size_t used = (size_t)vsnprintf(next.text, sizeof next.text, format, args);

    if (*cause && used < sizeof next.text)
        snprintf(next.text + used, sizeof next.text - used, ": %s", cause);
    *err = next;
}

void error_set(struct error *err, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, format, args, "");
    va_end(args);
}

void error_prefix(struct error *err, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, format, args, err->text);
    va_end(args);
}

void error_set_errno(struct error *err, int number, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, format, args, strerror(number));
    va_end(args);
}
