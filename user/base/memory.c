#include "base/memory.h"

#include <string.h>

void *must(void *allocated)
{
    if (!allocated) {
        fputs("rateweir: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

void *xcalloc(size_t count, size_t size)
{
    return must(calloc(count ? count : 1, size));
}

void *xreallocarray(void *array, size_t count, size_t size)
{
    return must(reallocarray(array, count ? count : 1, size));
}

void *xmemdup(const void *bytes, size_t size)
{
    return memcpy(xcalloc(size, 1), bytes, size);
}

char *xstrdup(const char *string)
{
    return must(strdup(string));
}

char *xstrndup(const char *string, size_t length)
{
    return must(strndup(string, length));
}

char *xvasprintf(const char *format, va_list args)
{
    char *string;

    return must(vasprintf(&string, format, args) < 0 ? NULL : string);
}

char *xasprintf(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    char *string = xvasprintf(format, args);
    va_end(args);
    return string;
}

void string_append(char **string, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    AUTO_FREE char *more = xvasprintf(format, args);
    va_end(args);
    free(EXCHANGE(*string, xasprintf("%s%s", *string, more)));
}

void *array_grow(void *array, size_t count, size_t size)
{
    if ((count & (count - 1)) == 0)
        array = xreallocarray(array, count * 2, size);
    memset((char *)array + count * size, 0, size);
    return array;
}
