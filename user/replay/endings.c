#include "replay/endings.h"

#include <sys/param.h>

#include "logs/batch.h"

/* Past this many, the earliest ends early. */
enum { MAX_IN_FLIGHT = 1 << 20 };

struct ending {
    size_t ticket_length, size;
    char bytes[]; /* the ticket, and the record */
};

/* The reader has checked the values. */
static void settle(struct engine_context *context, struct text ticket, const struct record *record,
                   nanos now)
{
    struct settle_request request = record_settlement(record, ticket);
    struct error ignored;

    engine_settle(context, &request, now, &ignored);
}

void endings_add(struct queue *endings, struct engine_context *context, struct text ticket,
                 const struct record *record, nanos now)
{
    if (record->duration <= 0) {
        settle(context, ticket, record, now);
        return;
    }

    CLEANUP(buffer_free) struct buffer bytes = {0};
    buffer_add(&bytes, ticket.data, ticket.length);
    log_batch_add(&bytes, record);

    struct ending *ending = xreallocarray(NULL, sizeof *ending + bytes.length, 1);
    *ending = (struct ending){ticket.length, bytes.length};
    memcpy(ending->bytes, bytes.data, bytes.length);
    queue_add(endings, now + record->duration - record->duration % MICROSECOND, ending);
}

void endings_settle(struct queue *endings, struct engine_context *context, nanos now)
{
    while (queue_is_due(endings, endings->count > MAX_IN_FLIGHT ? NEVER : now)) {
        struct queued next = queue_take(endings);
        AUTO_FREE struct ending *ending = next.item;
        struct text ticket = {ending->bytes, ending->ticket_length};
        struct record record;
        struct error ignored;

        log_batch_take(&(struct text){ticket.data + ticket.length, ending->size - ticket.length},
                       &record, &ignored);
        settle(context, ticket, &record, MIN(next.time, now));
    }
}
