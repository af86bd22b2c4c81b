#include "replay/queue.h"

#include "base/memory.h"

static bool is_before(struct queued a, struct queued b)
{
    return a.time != b.time ? a.time < b.time : a.order < b.order;
}

void queue_add(struct queue *queue, nanos time, void *item)
{
    struct queued added = {time, queue->added++, item};
    size_t at = queue->count++;

    if (at == queue->room)
        queue->heap = xreallocarray(queue->heap, queue->room = 2 * at + 16, sizeof added);
    for (; at > 0 && is_before(added, queue->heap[(at - 1) / 2]); at = (at - 1) / 2)
        queue->heap[at] = queue->heap[(at - 1) / 2];
    queue->heap[at] = added;
}

struct queued queue_take(struct queue *queue)
{
    struct queued *heap = queue->heap, first = heap[0], last = heap[--queue->count];
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < queue->count; at = child) {
        child += child + 1 < queue->count && is_before(heap[child + 1], heap[child]);
        if (!is_before(heap[child], last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

void queue_clear(struct queue *queue)
{
    for (size_t i = 0; i < queue->count; i++)
        free(queue->heap[i].item);
    free(queue->heap);
    *queue = (struct queue){0};
}
