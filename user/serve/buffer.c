#include "serve/buffer.h"

#include <stdlib.h>

#include "base/memory.h"

/* The first holds one reply of any door; the second is all that an idle connection may keep. */
#define FIRST_CAPACITY 512
#define KEPT_CAPACITY 4096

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
    if (buffer->length > 0)
        memmove(buffer->data, buffer->data + length, buffer->length);
    else if (buffer->capacity > KEPT_CAPACITY)
        buffer_free(buffer);
}

void buffer_add_integer(struct buffer *buffer, int64_t value)
{
    uint64_t magnitude = value < 0 ? -(uint64_t)value : (uint64_t)value;
    size_t length = 1 + (value < 0);

    for (uint64_t rest = magnitude; rest >= 10; rest /= 10)
        length++;

    char *next = buffer_room(buffer, length) + length;
    do {
        *--next = (char)('0' + magnitude % 10);
        magnitude /= 10;
    } while (magnitude > 0);
    if (value < 0)
        *--next = '-';
    buffer->length += length;
}
