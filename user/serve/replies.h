/* What a connection owes its client: replies in the order of their requests, some not yet ready. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "base/buffer.h"
#include "base/clock.h"

/* Whoever is to fill a place that was kept. */
struct promise {
    void (*cancel)(void *context); /* the client has gone first */
    /* Optional. The event loop has ended, and the daemon goes at `end`, on the monotonic clock.
     * Fills the place, or returns false if it will have a better reply by then. */
    bool (*hurry)(void *context, nanos end);
};

/* The place of a reply that is not ready, or that stands behind one. */
struct reply {
    STAILQ_ENTRY(reply) link;
    struct buffer bytes;
    const struct promise *promise; /* NULL once it is ready */
    void *context;
};

struct replies {
    struct buffer ready;          /* to be sent */
    STAILQ_HEAD(, reply) waiting; /* the first, if any, is not ready */
    struct reply *last;
    size_t count;  /* of `waiting` */
    size_t behind; /* bytes in `waiting`, the last excepted */
};

void replies_init(struct replies *replies);
/* Cancels every promise. */
void replies_clear(struct replies *replies);

/* For replies_next. */
struct buffer *replies_next_waiting(struct replies *replies);

/* Where to write the next reply. Valid until the next call of a function here. */
static inline struct buffer *replies_next(struct replies *replies)
{
    return replies->last ? replies_next_waiting(replies) : &replies->ready;
}

/* Keeps the next place for a reply that comes later. */
struct reply *replies_reserve(struct replies *replies, const struct promise *promise,
                              void *context);
/* Fills the place with `bytes`, which it empties. */
void replies_fill(struct replies *replies, struct reply *reply, struct buffer *bytes);

/* Hurries the promises in turn. Returns whether the next is worth waiting for. */
bool replies_hurry(struct replies *replies, nanos end);

static inline size_t replies_waiting_bytes(const struct replies *replies)
{
    return replies->behind + (replies->last ? replies->last->bytes.length : 0);
}
