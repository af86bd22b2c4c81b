#include "serve/replies.h"

#include "base/memory.h"

void replies_init(struct replies *replies, bool any_order)
{
    *replies = (struct replies){.any_order = any_order};
    TAILQ_INIT(&replies->waiting);
}

static struct reply *append(struct replies *replies)
{
    struct reply *reply = xcalloc(1, sizeof(*reply));

    if (replies->last)
        replies->behind += replies->last->bytes.length;
    TAILQ_INSERT_TAIL(&replies->waiting, reply, link);
    replies->last = replies->any_order ? NULL : reply;
    replies->count++;
    return reply;
}

static void release(struct replies *replies, struct reply *reply)
{
    TAILQ_REMOVE(&replies->waiting, reply, link);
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
    for (struct reply *reply; (reply = TAILQ_FIRST(&replies->waiting));) {
        if (reply->ops)
            reply->ops->cancel(reply->context);
        release(replies, reply);
    }
    buffer_free(&replies->ready);
}

struct buffer *replies_next_waiting(struct replies *replies)
{
    return &(replies->last->ops ? append(replies) : replies->last)->bytes;
}

struct reply *replies_reserve(struct replies *replies, const struct reply_ops *ops, void *context)
{
    struct reply *reply = append(replies);

    reply->ops = ops;
    reply->context = context;
    return reply;
}

void replies_fill(struct replies *replies, struct reply *reply, struct buffer *bytes)
{
    reply->ops = NULL;
    buffer_take(&reply->bytes, bytes);
    if (reply != replies->last)
        replies->behind += reply->bytes.length;
    if (replies->any_order)
        release(replies, reply);
    while ((reply = TAILQ_FIRST(&replies->waiting)) && !reply->ops)
        release(replies, reply);
}

bool replies_drain(struct replies *replies, nanos end)
{
    for (struct reply *first; (first = TAILQ_FIRST(&replies->waiting)) && first->ops->drain;) {
        if (!first->ops->drain(first->context, end))
            return true;
    }
    return false;
}
