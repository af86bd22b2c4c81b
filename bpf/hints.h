/* Words to the compiler. */
#pragma once

#include <linux/types.h>

#define INLINE static inline __attribute__((always_inline, unused))

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define READ_ONCE(place) (*(const volatile __typeof__(place) *)&(place))
#define WRITE_ONCE(place, value) (*(volatile __typeof__(place) *)&(place) = (value))

/* Hides a value's history from the compiler, which would otherwise drop a bounds check that the
 * verifier needs to see, or make it on a copy. */
INLINE __u64 opaque(__u64 value)
{
    asm volatile("" : "+r"(value));
    return value;
}

INLINE const void *opaque_pointer(const void *pointer)
{
    asm volatile("" : "+r"(pointer));
    return pointer;
}
