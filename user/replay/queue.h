/* Items in the order of their times; those of one time in the order in which they were added. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/clock.h"

struct queued {
    nanos time;
    uint64_t order;
    void *item;
};

/* A binary heap. All zeros is empty. */
struct queue {
    struct queued *heap;
    size_t count, room;
    uint64_t added;
};

/* The queue owns the item, which is from malloc. */
void queue_add(struct queue *queue, nanos time, void *item);
/* The earliest, which the caller frees. The queue must not be empty. */
struct queued queue_take(struct queue *queue);
void queue_clear(struct queue *queue);

static inline bool queue_is_due(const struct queue *queue, nanos time)
{
    return queue->count > 0 && queue->heap->time <= time;
}
