/* A growable byte buffer. A zeroed one is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct buffer {
    char *data;
    size_t length;
    size_t capacity;
};

void buffer_grow(struct buffer *buffer, size_t more);
void buffer_free(struct buffer *buffer);

/* Removes the first `length` bytes, and shrinks: an empty buffer holds no memory. */
void buffer_drop(struct buffer *buffer, size_t length);

/* Moves all of `from` to the end, without copying if it can. */
void buffer_take(struct buffer *buffer, struct buffer *from);

/* Where the next `more` bytes go. Whoever writes them then calls buffer_end_at. */
static inline char *buffer_room(struct buffer *buffer, size_t more)
{
    if (buffer->capacity - buffer->length <= more)
        buffer_grow(buffer, more);
    return buffer->data + buffer->length;
}

static inline void buffer_end_at(struct buffer *buffer, const char *end)
{
    buffer->length = (size_t)(end - buffer->data);
}

static inline void buffer_add(struct buffer *buffer, const void *data, size_t length)
{
    if (length == 0)
        return;
    memcpy(buffer_room(buffer, length), data, length);
    buffer->length += length;
}

/* Inline, so that a literal's length is known when compiling. */
static inline void buffer_add_string(struct buffer *buffer, const char *string)
{
    buffer_add(buffer, string, strlen(string));
}

enum { MAX_INTEGER_LENGTH = sizeof "-9223372036854775808" - 1 };

/* For format_integer. */
char *format_long_integer(char *out, int64_t value);

/* Writes in decimal, and returns the end. printf would cost more than the decision it reports. */
static inline char *format_integer(char *out, int64_t value)
{
    if ((uint64_t)value >= 10)
        return format_long_integer(out, value);
    *out = (char)('0' + value);
    return out + 1;
}

static inline void buffer_add_integer(struct buffer *buffer, int64_t value)
{
    buffer_end_at(buffer, format_integer(buffer_room(buffer, MAX_INTEGER_LENGTH), value));
}
