/* Envoy's ShouldRateLimit: each descriptor is a request, and they are decided together. */
#include <sys/param.h>

#include "base/memory.h"
#include "serve/grpc/descriptor.h"
#include "serve/grpc/grpc.h"
#include "serve/headers.h"
#include "serve/settle.h"

struct pending_call {
    struct grpc_call *call;
    size_t count;         /* of descriptors */
    uint64_t settlements; /* a bit for each of them that is not in the batch */
    struct request_batch batch;
    uint64_t *looks; /* each request's, behind the decisions */
    struct decision decisions[];
};

static const struct decision settled = {.allowed = true};

/* The response. */

struct status {
    DescriptorStatus message;
    CurrentLimit limit;
    Span reset;
};

struct header_list {
    struct buffer text;
    Pair pairs[MAX_DECISION_HEADERS + 1], *pointers[MAX_DECISION_HEADERS + 1];
    size_t count;
};

static Unit unit_of(nanos window)
{
    switch (window) {
    case SECOND:
        return UNIT__SECOND;
    case MINUTE:
        return UNIT__MINUTE;
    case HOUR:
        return UNIT__HOUR;
    case DAY:
        return UNIT__DAY;
    case 7 * DAY:
        return UNIT__WEEK;
    case 28 * DAY - HOUR... 31 * DAY + HOUR: /* the clocks may change within it */
        return UNIT__MONTH;
    case 365 * DAY:
        return UNIT__YEAR;
    default:
        return UNIT__OTHER;
    }
}

static Code code_of(const struct decision *decision)
{
    return decision->allowed ? CODE__OK : CODE__OVER_LIMIT;
}

/* The counts have 32 bits here; the headers have them whole. */
static DescriptorStatus *describe(const struct decision *decision, struct status *status)
{
    *status = (struct status){DESCRIPTOR_STATUS__INIT, CURRENT_LIMIT__INIT, SPAN__INIT};
    status->message.code = code_of(decision);
    if (decision->has_limit) {
        status->limit.name = (char *)decision->rule;
        status->limit.requests_per_unit = MIN(decision->quota, UINT32_MAX);
        status->limit.unit = unit_of(decision->window);
        status->reset.seconds = seconds_up(decision->reset);
        status->message.current_limit = &status->limit;
        status->message.limit_remaining = MIN(decision->remaining, UINT32_MAX);
        status->message.duration_until_reset = &status->reset;
    }
    return &status->message;
}

/* Cuts the lines of headers_write into names and values. */
static void list_headers(const struct decision *decision, struct header_list *list)
{
    headers_write(&list->text, decision);
    if (!decision->allowed)
        buffer_add_string(&list->text, "Content-Type: application/json\r\n");
    buffer_add(&list->text, "", 1);

    for (char *rest = list->text.data; *rest; rest++) {
        Pair *pair = &list->pairs[list->count];

        *pair = (Pair)PAIR__INIT;
        pair->key = strsep(&rest, ":");
        pair->value = strsep(&rest, "\r") + strlen(" ");
        list->pointers[list->count++] = pair;
    }
}

struct ticket_metadata {
    Metadata message;
    MetadataField field, *pointer;
    MetadataValue value;
};

/* Envoy keeps it with the request, where a descriptor for the stream's end can find it. */
static Metadata *wrap_ticket(char *ticket, struct ticket_metadata *room)
{
    *room = (struct ticket_metadata){METADATA__INIT, METADATA_FIELD__INIT, &room->field,
                                     METADATA_VALUE__INIT};
    room->value.string_value = ticket;
    room->field.key = TICKET_KEY;
    room->field.value = &room->value;
    room->message.fields = &room->pointer;
    room->message.n_fields = 1;
    return &room->message;
}

static void reply(const struct pending_call *pending, const struct decision *verdict)
{
    RateLimitResponse response = RATE_LIMIT_RESPONSE__INIT;
    struct status statuses[BATCH_MAX_REQUESTS];
    DescriptorStatus *pointers[BATCH_MAX_REQUESTS];
    struct header_list headers = {0};
    struct ticket_metadata metadata;
    struct refusal body;
    AUTO_FREE char *ticket =
        verdict->ticket.length ? xstrndup(verdict->ticket.data, verdict->ticket.length) : NULL;
    const struct decision *next = pending->decisions;

    for (size_t i = 0; i < pending->count; i++)
        pointers[i] = describe(pending->settlements >> i & 1 ? &settled : next++, &statuses[i]);
    list_headers(verdict, &headers);
    response.overall_code = code_of(verdict);
    response.statuses = pointers;
    response.n_statuses = pending->count;
    response.response_headers_to_add = headers.pointers;
    response.n_response_headers_to_add = headers.count;
    if (ticket)
        response.dynamic_metadata = wrap_ticket(ticket, &metadata);
    if (!verdict->allowed) {
        body = refusal_body(verdict);
        response.raw_body = (ProtobufCBinaryData){strlen(body.text), (uint8_t *)body.text};
    }
    grpc_reply(pending->call, &response.base);
    buffer_free(&headers.text);
}

static void on_decided(struct request_batch *batch)
{
    AUTO_FREE struct pending_call *pending = batch->context;
    struct pool *pool = grpc_pool(pending->call);

    for (size_t i = 0; batch->verdict->allowed && i < batch->count; i++) {
        if (pending->looks[i])
            looks_add(pool->looks, pending->looks[i], pool->now);
    }
    reply(pending, batch->verdict);
}

/* The request. */

static int read_descriptors(struct pool *pool, const RateLimitRequest *message,
                            struct descriptor *descriptors, struct error *err)
{
    if (message->n_descriptors < 1 || message->n_descriptors > BATCH_MAX_REQUESTS)
        return fail(err, -EINVAL, "a request has from 1 to %d descriptors", BATCH_MAX_REQUESTS);
    if (!pool->looks)
        pool->looks = xcalloc(1, sizeof *pool->looks);
    for (size_t i = 0; i < message->n_descriptors; i++)
        TRY(descriptor_read(&descriptors[i], message, message->descriptors[i], pool->looks,
                            pool->now, err));
    return 0;
}

/* Settles the descriptors that have a ticket, and makes the batch of the others. */
static struct pending_call *pending_new(struct grpc_call *call,
                                        const struct descriptor *descriptors, size_t count,
                                        struct request *requests)
{
    struct pending_call *pending =
        xcalloc(1, sizeof(*pending) + count * (sizeof(struct decision) + sizeof(uint64_t)));

    pending->call = call;
    pending->count = count;
    pending->looks = (uint64_t *)&pending->decisions[count];
    pending->batch = (struct request_batch){.requests = requests,
                                            .decisions = pending->decisions,
                                            .done = on_decided,
                                            .context = pending};
    for (size_t i = 0; i < count; i++) {
        const struct descriptor *each = &descriptors[i];

        if (each->ticket.data) {
            pending->settlements |= 1ULL << i;
            settle_for_proxy(
                grpc_pool(call),
                (struct settle_request){.ticket = each->ticket,
                                        .attributes = each->attributes,
                                        .attribute_count = each->request.attribute_count});
        } else {
            pending->looks[pending->batch.count] = each->look;
            requests[pending->batch.count++] = each->request;
        }
    }
    return pending;
}

static void cancel(void *context)
{
    struct pending_call *pending = context;

    engine_cancel(grpc_pool(pending->call)->engine, &pending->batch);
    free(pending);
}

static int should_rate_limit(struct grpc_call *call, const void *request, struct error *err)
{
    /* The engine reads them during the call only. */
    static struct descriptor descriptors[BATCH_MAX_REQUESTS];
    const RateLimitRequest *message = request;
    struct pool *pool = grpc_pool(call);
    struct request requests[BATCH_MAX_REQUESTS];

    TRY(read_descriptors(pool, message, descriptors, err));

    AUTO_FREE struct pending_call *pending =
        pending_new(call, descriptors, message->n_descriptors, requests);
    if (pending->batch.count == 0) {
        reply(pending, &settled);
        return 0;
    }

    int result = engine_decide(pool->context, &pending->batch, pool->now, err);
    if (result == ENGINE_PENDING)
        grpc_defer(call, cancel, TAKE(pending));
    else if (result == 0)
        on_decided(&TAKE(pending)->batch);
    return result;
}

const struct grpc_method grpc_should_rate_limit = {
    .path = "/" RATE_LIMIT_SERVICE "/ShouldRateLimit",
    .request = &rate_limit_request__descriptor,
    .handle = should_rate_limit,
    .needs_token = true,
};
