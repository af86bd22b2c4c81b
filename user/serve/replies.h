/* A connection's output queue. It has a reserved slot for each reply that is not ready yet, and
 * keeps replies in the order of their requests unless the protocol allows any order. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "base/buffer.h"
#include "base/clock.h"

/* Callbacks to the owner of a reserved slot. */
struct reply_ops {
    void (*cancel)(void *context); /* the client has gone first */
    /* Optional. The event loop has ended, and the daemon exits at `end`, on the monotonic clock.
     * Fills the slot, or returns false if it will have a better reply by then. */
    bool (*drain)(void *context, nanos end);
};

/* The slot of a reply that is not ready, or that stands behind one. */
struct reply {
    TAILQ_ENTRY(reply) link;
    struct buffer bytes;
    const struct reply_ops *ops; /* NULL once it is ready */
    void *context;
};

struct replies {
    struct buffer ready;         /* to be sent */
    TAILQ_HEAD(, reply) waiting; /* the first, if any, is not ready */
    struct reply *last;          /* what the next reply must follow, if anything */
    size_t count;                /* of `waiting` */
    size_t behind;               /* bytes in `waiting`, the last excepted */
    bool any_order;
};

void replies_init(struct replies *replies, bool any_order);
/* Cancels every reserved slot. */
void replies_clear(struct replies *replies);

/* For replies_next. */
struct buffer *replies_next_waiting(struct replies *replies);

/* Where to write the next reply. Valid until the next call of a function here. */
static inline struct buffer *replies_next(struct replies *replies)
{
    return replies->last ? replies_next_waiting(replies) : &replies->ready;
}

/* Reserves the next slot for a reply that comes later. */
struct reply *replies_reserve(struct replies *replies, const struct reply_ops *ops, void *context);
/* Fills the slot with `bytes`, which it empties. */
void replies_fill(struct replies *replies, struct reply *reply, struct buffer *bytes);

/* Calls `drain` on the reserved slots in order. Returns whether the next is worth waiting for. */
bool replies_drain(struct replies *replies, nanos end);

static inline size_t replies_waiting_bytes(const struct replies *replies)
{
    return replies->behind + (replies->last ? replies->last->bytes.length : 0);
}
