/* Bytes that grow at the end. A zeroed buffer is an empty one. Replies are built in these. */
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

/* Removes the first `length` bytes. A large buffer that this empties gives its memory back. */
void buffer_drop(struct buffer *buffer, size_t length);

/* Where the next `more` bytes go. Whoever writes them adds to `length`. */
static inline char *buffer_room(struct buffer *buffer, size_t more)
{
    if (buffer->capacity - buffer->length <= more)
        buffer_grow(buffer, more);
    return buffer->data + buffer->length;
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

/* In decimal. printf would cost more than the decision that it reports. */
void buffer_add_integer(struct buffer *buffer, int64_t value);
