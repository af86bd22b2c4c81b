#include "base/buffer.h"

#include <stdlib.h>

#include "base/compiler.h"
#include "base/memory.h"

/* Holds a reply of any protocol, and is the most that glibc serves from its quickest cache. */
#define FIRST_CAPACITY 1024

void buffer_grow(struct buffer *buffer, size_t more)
{
    size_t capacity = buffer->capacity ? buffer->capacity : FIRST_CAPACITY;

    while (capacity - buffer->length <= more)
        capacity *= 2;
    buffer->data = xreallocarray(buffer->data, capacity, 1);
    buffer->capacity = capacity;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void buffer_drop(struct buffer *buffer, size_t length)
{
    if (length == 0)
        return;
    buffer->length -= length;
    if (buffer->length < buffer->capacity / 4) {
        struct buffer old = EXCHANGE(*buffer, (struct buffer){0});

        buffer_add(buffer, old.data + length, old.length);
        buffer_free(&old);
    } else {
        memmove(buffer->data, buffer->data + length, buffer->length);
    }
}

void buffer_take(struct buffer *buffer, struct buffer *from)
{
    if (buffer->length)
        buffer_add(buffer, from->data, from->length);
    else
        *from = EXCHANGE(*buffer, *from);
    buffer_free(from);
}

#define TEN_PAIRS(tens)                                                                            \
    tens "0" tens "1" tens "2" tens "3" tens "4" tens "5" tens "6" tens "7" tens "8" tens "9"

/* The two digits of a number below 100. */
static inline const char *pair_of(size_t number)
{
    static const char pairs[] = TEN_PAIRS("0") TEN_PAIRS("1") TEN_PAIRS("2") TEN_PAIRS("3")
        TEN_PAIRS("4") TEN_PAIRS("5") TEN_PAIRS("6") TEN_PAIRS("7") TEN_PAIRS("8") TEN_PAIRS("9");

    return pairs + 2 * number;
}

/* Without a leading zero. */
static inline char *format_first_pair(char *out, uint32_t number)
{
    *out = pair_of(number)[0];
    out += number >= 10;
    *out = pair_of(number)[1];
    return out + 1;
}

static inline char *format_below_10000(char *out, uint32_t number)
{
    if (number < 100)
        return format_first_pair(out, number);
    return mempcpy(format_first_pair(out, number / 100), pair_of(number % 100), 2);
}

NEVER_INLINE char *format_from_10000(char *out, uint64_t number)
{
    uint64_t high = number / 10000;
    uint32_t low = (uint32_t)(number % 10000);

    out = high < 10000 ? format_below_10000(out, (uint32_t)high) : format_from_10000(out, high);
    return mempcpy(mempcpy(out, pair_of(low / 100), 2), pair_of(low % 100), 2);
}

char *format_long_integer(char *out, int64_t value)
{
    uint64_t magnitude = value < 0 ? -(uint64_t)value : (uint64_t)value;

    *out = '-'; /* a digit overwrites it unless there is room for it */
    out += value < 0;
    return magnitude < 10000 ? format_below_10000(out, (uint32_t)magnitude)
                             : format_from_10000(out, magnitude);
}
