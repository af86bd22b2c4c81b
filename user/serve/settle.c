#include "serve/settle.h"

#include "base/memory.h"

struct pending_settlement {
    struct settle_request request;
    settlement_writer *write;
    uint64_t style;
    struct connection *connection;
    struct reply *reply;
};

static void pending_free(void *context)
{
    struct pending_settlement *pending = context;

    engine_cancel_settle(&pending->request);
    free(pending);
}

static void on_settled(struct settle_request *request)
{
    AUTO_FREE struct pending_settlement *pending = request->context;
    struct buffer reply = {0};

    pending->write(&reply, request->result, pending->style);
    connection_complete(pending->connection, pending->reply, &reply);
}

int settle_and_reply(struct connection *connection, const struct settle_request *request,
                     settlement_writer *write, uint64_t style, struct error *err)
{
    static const struct reply_ops awaiting_store = {.cancel = pending_free};
    struct pool *pool = connection->pool;
    AUTO_FREE struct pending_settlement *pending = xreallocarray(NULL, 1, sizeof *pending);

    *pending = (struct pending_settlement){*request, write, style, .connection = connection};
    pending->request.done = on_settled;
    pending->request.context = pending;

    int progress = engine_settle(pool->context, &pending->request, pool->now, err);
    if (progress < 0)
        return progress;
    if (!write) {
        engine_cancel_settle(&pending->request);
    } else if (progress == ENGINE_PENDING) {
        pending->reply = replies_reserve(&connection->replies, &awaiting_store, pending);
        TAKE(pending);
    } else {
        write(connection_output(connection), pending->request.result, style);
    }
    return 0;
}

static int settle_unattended(struct pool *pool, struct settle_request *request, struct error *err)
{
    int progress = engine_settle(pool->context, request, pool->now, err);

    TRY(progress);
    engine_cancel_settle(request);
    if (progress != ENGINE_PENDING && settle_result_error(request->result))
        return fail(err, -EPERM, "%s", settle_result_error(request->result));
    return 0;
}

void settle_for_proxy(struct pool *pool, struct settle_request request)
{
    static struct log_throttle throttle;
    struct error err;
    int result = settle_unattended(pool, &request, &err);

    if (result < 0 && log_throttle_pass(&throttle, pool->now, MINUTE))
        log_warning("a proxy's settlement is wrong: %s", err.text);
    if (result == -EINVAL) {
        request.attribute_count = 0;
        settle_unattended(pool, &request, &err);
    }
}
