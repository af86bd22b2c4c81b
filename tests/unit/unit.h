/* cmocka, and checks for the project's error convention. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

/* cmocka's own takes no arguments. */
#undef fail
#include "base/memory.h"

/* Unlike cmocka's, the analyser knows that this does not return. */
#define fail_test(...)                                                                             \
    (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__), abort())

/* `call` uses a `struct error err` that these declare. */
#define assert_succeeds(call)                                                                      \
    do {                                                                                           \
        struct error err = {""};                                                                   \
        if ((call) < 0)                                                                            \
            fail_test("%s failed: %s", #call, err.text);                                           \
    } while (0)

#define assert_fails_with(call, words)                                                             \
    do {                                                                                           \
        struct error err = {""};                                                                   \
        if ((call) >= 0 || !strstr(err.text, (words)))                                             \
            fail_test("expected an error with '%s', got '%s'", (words), err.text);                 \
    } while (0)
