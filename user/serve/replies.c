#include "serve/replies.h"

#include "base/memory.h"

void replies_init(struct replies *replies)
{
    *replies = (struct replies){0};
    STAILQ_INIT(&replies->waiting);
}

static struct reply *append(struct replies *replies)
{
    struct reply *reply = xcalloc(1, sizeof(*reply));

    if (replies->last)
        replies->behind += replies->last->bytes.length;
    STAILQ_INSERT_TAIL(&replies->waiting, reply, link);
    replies->last = reply;
    replies->count++;
    return reply;
}

static void release_first(struct replies *replies)
{
    struct reply *reply = STAILQ_FIRST(&replies->waiting);

    STAILQ_REMOVE_HEAD(&replies->waiting, link);
    replies->count--;
    if (reply == replies->last)
        replies->last = NULL;
    else
        replies->behind -= reply->bytes.length;
    buffer_take(&replies->ready, &reply->bytes);
    free(reply);
}

void replies_clear(struct replies *replies)
{
    for (struct reply *reply; (reply = STAILQ_FIRST(&replies->waiting));) {
        if (reply->promise)
            reply->promise->cancel(reply->context);
        release_first(replies);
    }
    buffer_free(&replies->ready);
}

struct buffer *replies_next_waiting(struct replies *replies)
{
    return &(replies->last->promise ? append(replies) : replies->last)->bytes;
}

struct reply *replies_reserve(struct replies *replies, const struct promise *promise, void *context)
{
    struct reply *reply = append(replies);

    reply->promise = promise;
    reply->context = context;
    return reply;
}

void replies_fill(struct replies *replies, struct reply *reply, struct buffer *bytes)
{
    reply->promise = NULL;
    buffer_take(&reply->bytes, bytes);
    if (reply != replies->last)
        replies->behind += reply->bytes.length;
    while ((reply = STAILQ_FIRST(&replies->waiting)) && !reply->promise)
        release_first(replies);
}

bool replies_hurry(struct replies *replies, nanos end)
{
    for (struct reply *first; (first = STAILQ_FIRST(&replies->waiting)) && first->promise->hurry;) {
        if (!first->promise->hurry(first->context, end))
            return true;
    }
    return false;
}
