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
    if (buffer->capacity > KEPT_CAPACITY && buffer->length < buffer->capacity / 4) {
        struct buffer old = EXCHANGE(*buffer, (struct buffer){0});

        buffer_add(buffer, old.data + length, old.length);
        buffer_free(&old);
    } else if (buffer->length > 0) {
        memmove(buffer->data, buffer->data + length, buffer->length);
    }
}
