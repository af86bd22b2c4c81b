#include "serve/decide.h"

#include <event2/event.h>
#include <sys/param.h>

#include "base/memory.h"
#include "base/timer.h"

struct pending_decision {
    struct request_batch batch;
    struct decision decision;
    struct reply_format format;

    /* Only for a reply that comes later. */
    struct connection *connection;
    struct reply *reply;
    struct event *timer;            /* once it is decided and held */
    nanos turn;                     /* on the monotonic clock */
    struct decision_copies *copies; /* then */
};

/* What a decision points to. A reload, or the next request, would free it. */
struct decision_copies {
    char rule[NAME_SIZE], dry_run_rule[NAME_SIZE], near_rules[MAX_NEAR_LIMITS][NAME_SIZE];
    struct near_limit near[MAX_NEAR_LIMITS + 1];
    char ticket[];
};

static void pending_free(void *context)
{
    struct pending_decision *pending = context;

    engine_cancel(pending->connection->pool->engine, &pending->batch);
    if (pending->timer)
        event_free(pending->timer);
    free(pending->copies);
    free(pending);
}

/* For a held reply that will not be sent. */
static void abandon(void *context)
{
    struct pending_decision *pending = context;

    engine_abandon_ticket(pending->connection->pool->engine, pending->decision.ticket);
    pending_free(pending);
}

static void deliver(struct pending_decision *pending)
{
    struct buffer reply = {0};

    pending->format.write(&reply, &pending->decision, pending->format.style);
    connection_complete(pending->connection, pending->reply, &reply);
    pending_free(pending);
}

static void release(struct pending_decision *pending)
{
    struct decision *decision = &pending->decision;

    decision->reset = MAX(decision->reset - decision->delay, 0);
    decision->delay = 0;
    deliver(pending);
}

/*
 * Fails a held request whose turn comes after shutdown. "Allowed" would mean "go now". A
 * denial would be untrue too: the request stays charged, and its Retry-After is not known here.
 */
static void give_up(struct pending_decision *pending, nanos wait)
{
    struct buffer reply = {0};

    pending->connection->protocol->give_up(&reply, wait, pending->format.style);
    connection_complete(pending->connection, pending->reply, &reply);
    abandon(pending);
}

static bool drain(void *context, nanos end)
{
    struct pending_decision *pending = context;
    nanos wait = pending->turn - clock_monotonic();

    if (wait <= 0)
        release(pending);
    else if (pending->turn > end)
        give_up(pending, wait);
    else
        return false;
    return true;
}

static const struct reply_ops awaiting_store = {.cancel = pending_free}, held = {abandon, drain};

/* libevent's clock is coarse and its timers may fire a tick early, so this looks for itself. */
static void await_turn(int fd, short what, void *context)
{
    struct pending_decision *pending = context;
    nanos wait = pending->turn - clock_monotonic();

    if (wait > 0)
        timer_start(pending->timer, wait);
    else
        release(pending);
}

static void copy_name(const char **name, char copy[NAME_SIZE])
{
    if (*name) {
        memccpy(copy, *name, 0, NAME_SIZE - 1);
        *name = copy;
    }
}

static struct decision_copies *copy_texts(struct decision *decision)
{
    struct decision_copies *copies = xcalloc(1, sizeof *copies + decision->ticket.length);

    for (size_t i = decision_near_limits(decision, copies->near); i-- > 0;)
        copy_name(&copies->near[i].rule, copies->near_rules[i]);
    decision->plan = NULL;
    decision->near = copies->near;
    copy_name(&decision->rule, copies->rule);
    copy_name(&decision->dry_run_rule, copies->dry_run_rule);
    if (decision->ticket.length > 0)
        decision->ticket.data =
            memcpy(copies->ticket, decision->ticket.data, decision->ticket.length);
    return copies;
}

static void on_decided(struct request_batch *batch)
{
    struct pending_decision *pending = batch->context;
    struct decision *decision = &pending->decision;

    if (!pending->format.hold || decision->delay <= 0) {
        deliver(pending);
        return;
    }
    pending->copies = copy_texts(decision);
    pending->reply->ops = &held;
    pending->turn = clock_monotonic() + decision->delay;
    pending->timer = must(evtimer_new(pending->connection->pool->base, await_turn, pending));
    await_turn(-1, 0, pending);
}

/* The engine may keep the batch, so it is on the heap; one that it does not keep is reused. */
int decide_and_reply(struct connection *connection, const struct request *request,
                     struct reply_format format, struct error *err)
{
    struct pool *pool = connection->pool;

    if (!pool->spare_decision)
        pool->spare_decision = xcalloc(1, sizeof(struct pending_decision));

    struct pending_decision *pending = pool->spare_decision;
    pending->batch = (struct request_batch){.requests = request,
                                            .count = 1,
                                            .decisions = &pending->decision,
                                            .done = on_decided,
                                            .context = pending};
    int result = engine_decide(pool->context, &pending->batch, pool->now, err);
    if (result < 0)
        return result;
    if (result != ENGINE_PENDING && !(format.hold && pending->decision.delay > 0)) {
        format.write(connection_output(connection), &pending->decision, format.style);
        return 0;
    }

    pool->spare_decision = NULL;
    pending->format = format;
    pending->connection = connection;
    pending->reply = replies_reserve(&connection->replies, &awaiting_store, pending);
    if (result != ENGINE_PENDING)
        on_decided(&pending->batch);
    return 0;
}
