/* Envoy's ShouldRateLimit: each descriptor is a request, and they are decided together. */
#include <ratelimit.pb-c.h>
#include <sys/param.h>

#include "base/memory.h"
#include "serve/grpc/grpc.h"
#include "serve/headers.h"

struct pending_call {
    struct grpc_call *call;
    struct request_batch batch;
    struct decision decisions[];
};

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

static void on_decided(struct request_batch *batch)
{
    AUTO_FREE struct pending_call *pending = batch->context;
    RateLimitResponse response = RATE_LIMIT_RESPONSE__INIT;
    struct status statuses[BATCH_MAX_REQUESTS];
    DescriptorStatus *pointers[BATCH_MAX_REQUESTS];
    struct header_list headers = {0};
    struct refusal body;

    for (size_t i = 0; i < batch->count; i++)
        pointers[i] = describe(&batch->decisions[i], &statuses[i]);
    list_headers(batch->verdict, &headers);
    response.overall_code = code_of(batch->verdict);
    response.statuses = pointers;
    response.n_statuses = batch->count;
    response.response_headers_to_add = headers.pointers;
    response.n_response_headers_to_add = headers.count;
    if (!batch->verdict->allowed) {
        body = refusal_body(batch->verdict);
        response.raw_body = (ProtobufCBinaryData){strlen(body.text), (uint8_t *)body.text};
    }
    grpc_reply(pending->call, &response.base);
    buffer_free(&headers.text);
}

/* The request. */

static int check_descriptor(const Descriptor *descriptor, struct error *err)
{
    if (descriptor->is_negative_hits)
        return fail(err, -ENOTSUP,
                    "refunds (is_negative_hits) are not supported; nothing was charged");
    if (descriptor->limit)
        return fail(err, -ENOTSUP,
                    "a descriptor's limit override is not supported, and nothing was charged: "
                    "use tiers or `overrides` in the policy");
    if (descriptor->n_entries >= REQUEST_MAX_ATTRIBUTES)
        return fail(err, -EINVAL, "a descriptor has at most %d entries",
                    REQUEST_MAX_ATTRIBUTES - 1);
    return 0;
}

static struct request request_of(const RateLimitRequest *message, const Descriptor *descriptor,
                                 struct attribute *attributes)
{
    struct request request = {
        .attributes = attributes,
        .attribute_count = descriptor->n_entries,
        .cost =
            descriptor->hits_addend ? descriptor->hits_addend->value : MAX(message->hits_addend, 1),
        .max_wait = 0, /* Envoy gives up after 20 ms, and has no way to delay a request */
    };
    bool has_domain = false;

    for (size_t i = 0; i < descriptor->n_entries; i++) {
        const Pair *entry = descriptor->entries[i];
        bool is_address = strcmp(entry->key, "remote_address") == 0;

        attributes[i] = (struct attribute){is_address ? TEXT("ip") : text_of(entry->key),
                                           text_of(entry->value)};
        has_domain |= text_equal_folded(attributes[i].name, TEXT("domain"));
    }
    if (!has_domain)
        attributes[request.attribute_count++] =
            (struct attribute){TEXT("domain"), text_of(message->domain)};
    return request;
}

static int read_requests(const RateLimitRequest *message, struct request *requests,
                         struct error *err)
{
    /* The engine reads them during the call only. */
    static struct attribute attributes[BATCH_MAX_REQUESTS][REQUEST_MAX_ATTRIBUTES];

    if (message->n_descriptors < 1 || message->n_descriptors > BATCH_MAX_REQUESTS)
        return fail(err, -EINVAL, "a request has from 1 to %d descriptors", BATCH_MAX_REQUESTS);
    for (size_t i = 0; i < message->n_descriptors; i++) {
        TRY(check_descriptor(message->descriptors[i], err));
        requests[i] = request_of(message, message->descriptors[i], attributes[i]);
    }
    return 0;
}

static void cancel(void *context)
{
    struct pending_call *pending = context;

    engine_cancel(grpc_pool(pending->call)->engine, &pending->batch);
    free(pending);
}

static int should_rate_limit(struct grpc_call *call, const void *request, struct error *err)
{
    const RateLimitRequest *message = request;
    struct pool *pool = grpc_pool(call);
    struct request requests[BATCH_MAX_REQUESTS];

    TRY(read_requests(message, requests, err));

    size_t count = message->n_descriptors;
    struct pending_call *pending = xcalloc(1, sizeof(*pending) + count * sizeof(struct decision));
    pending->call = call;
    pending->batch = (struct request_batch){.requests = requests,
                                            .count = count,
                                            .decisions = pending->decisions,
                                            .done = on_decided,
                                            .context = pending};

    int result = engine_decide(pool->context, &pending->batch, pool->now, err);
    if (result == ENGINE_PENDING)
        grpc_defer(call, cancel, pending);
    else if (result == 0)
        on_decided(&pending->batch);
    else
        free(pending);
    return result;
}

const struct grpc_method grpc_should_rate_limit = {
    .path = "/" RATE_LIMIT_SERVICE "/ShouldRateLimit",
    .request = &rate_limit_request__descriptor,
    .handle = should_rate_limit,
    .needs_token = true,
};
