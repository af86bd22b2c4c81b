/* Allocation that cannot fail, and resources that free themselves. Every input has a stated limit,
 * so exhaustion means that the machine is out of memory: the process says so and aborts. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Calls `release(&variable)` when the variable leaves its scope. */
#define CLEANUP(release) __attribute__((cleanup(release), unused))

/* Defines `release_cleanup`, for use as CLEANUP(release_cleanup) on a pointer that may be NULL. */
#define DEFINE_CLEANUP(type, release)                                                              \
    static inline void release##_cleanup(type *pointer) /* NOLINT(bugprone-macro-parentheses) */   \
    {                                                                                              \
        if (*pointer)                                                                              \
            release(*pointer);                                                                     \
    }

static inline void free_cleanup(void *pointer)
{
    free(*(void **)pointer);
}

static inline void close_cleanup(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

/* Closes it if it is open, and leaves -1. */
static inline void fd_close(int *fd)
{
    close_cleanup(fd);
    *fd = -1;
}

DEFINE_CLEANUP(FILE *, fclose)

#define AUTO_FREE CLEANUP(free_cleanup)
#define AUTO_CLOSE CLEANUP(close_cleanup)
#define AUTO_FCLOSE CLEANUP(fclose_cleanup)

/* Moves a value out of a self-freeing variable. */
#define EXCHANGE(variable, next)                                                                   \
    ({                                                                                             \
        __typeof__(variable) taken_ = (variable);                                                  \
        (variable) = (next);                                                                       \
        taken_;                                                                                    \
    })
#define TAKE(pointer) EXCHANGE(pointer, NULL)
#define TAKE_FD(fd) EXCHANGE(fd, -1)

#define NEVER_NULL __attribute__((returns_nonnull))

/* Returns what a library allocated, or aborts if it could not. */
void *must(void *allocated) NEVER_NULL;
void *xcalloc(size_t count, size_t size) NEVER_NULL;
void *xreallocarray(void *array, size_t count, size_t size) NEVER_NULL;
void *xmemdup(const void *bytes, size_t size) NEVER_NULL;
char *xstrdup(const char *string) NEVER_NULL;
char *xstrndup(const char *string, size_t length) NEVER_NULL;
char *xvasprintf(const char *format, va_list args) NEVER_NULL;
char *xasprintf(const char *format, ...) PRINTF_LIKE(1) NEVER_NULL;

/* Adds to the end of a string that is to be freed. */
void string_append(char **string, const char *format, ...) PRINTF_LIKE(2);

/* Makes room for element `count` of an array that has only ever grown this way, and zeroes it.
 * The capacity is implied: it doubles whenever `count` is a power of two. */
void *array_grow(void *array, size_t count, size_t size) NEVER_NULL;

/* Adds a zeroed element to `array`, increments `count`, and has the element's address as value. */
#define APPEND(array, count)                                                                       \
    ((array) = array_grow((array), (count), sizeof(__typeof__(*(array)))), &(array)[(count)++])
