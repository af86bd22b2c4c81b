/* The one error convention: a function returns 0 or -errno, and describes a failure in a
 * `struct error` that travels up to the one place that prints it. */
#pragma once

#include <errno.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))

struct error {
    char text[1024];
};

void error_set(struct error *err, const char *format, ...) PRINTF_LIKE(2);
/* Puts "CONTEXT: " in front of the cause. */
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);
/* Puts ": " and the words for `number` behind the text. */
void error_set_errno(struct error *err, int number, const char *format, ...) PRINTF_LIKE(3);

/* Each has the negative code as its value. They are macros so that the analyser sees it. */
#define fail(err, code, ...) (error_set((err), __VA_ARGS__), (code))
#define fail_within(err, code, ...) (error_prefix((err), __VA_ARGS__), (code))
#define fail_errno(err, ...)                                                                       \
    ({                                                                                             \
        int number_ = errno;                                                                       \
        error_set_errno((err), number_, __VA_ARGS__);                                              \
        int code_ = -number_;                                                                      \
        code_ < 0 ? code_ : -EIO;                                                                  \
    })

/* Returns from the caller if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int result_ = (call);                                                                      \
        if (result_ < 0)                                                                           \
            return result_;                                                                        \
    } while (0)
