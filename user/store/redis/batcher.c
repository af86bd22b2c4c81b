#include "store/redis/batcher.h"

#include <sys/param.h>
#include <sys/timerfd.h>

#include "base/memory.h"
#include "base/timer.h"

/* The longest that a call waits for the requests that it expects. */
#define COALESCING_DELAY MILLISECOND
/* A cross-slot call is refused while a slot moves, and slots seldom move alone. */
#define BY_SLOT_TIME (10 * SECOND)

enum {
    /* Redis serves nobody else while a script runs. This many take it about a millisecond. */
    BATCH_ITEMS = 256,
    /* Operations wait this fraction of the timeout for a call that is slow to return. Waiting is
     * what makes a busy Redis get larger calls instead of more. */
    LINGER_SHARE = 4,
    /* With fewer requests in flight than this, none waits for others. */
    FEWEST_COALESCED = 8,
};

struct batch {
    struct batcher *batcher;
    struct shard *shard;
    struct operations ops;
    size_t items, requests;
    bool is_ready, is_cross_slot;
    STAILQ_ENTRY(batch) next;
};

/* It stays open until the loop has run whatever else is due. */
static void make_ready(struct batch *batch)
{
    if (batch && !EXCHANGE(batch->is_ready, true)) {
        STAILQ_INSERT_TAIL(&batch->batcher->ready, batch, next);
        event_active(batch->batcher->flush, EV_TIMEOUT, 0);
    }
}

static void make_ready_if_due(struct shard *shard)
{
    if (shard->open && shard->in_flight == 0 && shard->open->requests >= shard->expected)
        make_ready(shard->open);
}

static void make_all_ready(evutil_socket_t fd, short what, void *context)
{
    struct batcher *batcher = context;

    for (size_t i = 0; i < HASH_TAG_COUNT; i++)
        make_ready(batcher->shards[i].open);
}

static struct batch *pop_ready(struct batcher *batcher)
{
    struct batch *batch = STAILQ_FIRST(&batcher->ready);

    if (batch) {
        STAILQ_REMOVE_HEAD(&batcher->ready, next);
        if (batch->shard->open == batch)
            batch->shard->open = NULL;
    }
    return batch;
}

static void enqueue(struct batcher *batcher, struct operation *op)
{
    unsigned tag = hash_tag_of(op->items[0].id);
    struct shard *shard = &batcher->shards[batcher->shard_of[tag]];
    struct batch *batch = shard->open;

    if (!batch) {
        batch = shard->open = xcalloc(1, sizeof *batch);
        *batch = (struct batch){batcher, shard, .ops = STAILQ_HEAD_INITIALIZER(batch->ops)};
        if (shard->in_flight > 0 && !evtimer_pending(batcher->linger, NULL))
            timer_start(batcher->linger, batcher_policy(batcher)->timeout / LINGER_SHARE);
    }
    batcher->shards[EXCHANGE(op->shard, batcher->shard_of[tag])].overdue -= op->is_overdue;
    shard->overdue += op->is_overdue;
    STAILQ_INSERT_TAIL(&batch->ops, op, next);
    batch->is_cross_slot |= tag != hash_tag_of(STAILQ_FIRST(&batch->ops)->items[0].id);
    batch->items += op->count;
    batch->requests += op->is_awaited;
    if (batch->items >= BATCH_ITEMS)
        make_ready(TAKE(shard->open));
    make_ready_if_due(shard);
}

static void take_unsent(struct batcher *batcher, struct operations *ops)
{
    make_all_ready(-1, 0, batcher);
    for (struct batch *batch; (batch = pop_ready(batcher)); free(batch))
        STAILQ_CONCAT(ops, &batch->ops);
}

/* Enqueues `ops`, if there are any. If the shards have changed, all that is unsent follows them. */
static void update_shards(struct batcher *batcher, struct operations *ops)
{
    const struct servers *servers = batcher->caller.servers;
    bool is_by_master =
        servers_are_one(servers) || (servers->has_slot_map && !batcher->by_slot_until);

    if (is_by_master != batcher->is_by_master || servers->generation != batcher->generation) {
        batcher->is_by_master = is_by_master;
        batcher->generation = servers->generation;
        take_unsent(batcher, ops);
        for (unsigned tag = 0; tag < HASH_TAG_COUNT; tag++) {
            const struct server *owner = servers->owners[servers->tag_slots[tag]];

            batcher->shard_of[tag] =
                (uint8_t)(is_by_master && owner ? server_first_tag(owner) : tag);
        }
    }
    for (struct operation *op; (op = operations_pop(ops));)
        enqueue(batcher, op);
}

static void finish(struct batcher *batcher, struct operations *ops, enum operation_state state)
{
    for (struct operation *op; (op = operations_pop(ops));) {
        op->state = state;
        batcher->shards[op->shard].overdue -= op->is_overdue;
        op->done(op->context, op);
    }
}

/* Returns whether the timer is running. */
static bool start_coalescing_timer(struct batcher *batcher, nanos span)
{
    const struct itimerspec once = {.it_value.tv_nsec = span};

    if (!batcher->is_coalescing)
        batcher->is_coalescing =
            timerfd_settime(event_get_fd(batcher->coalescing), 0, &once, NULL) == 0;
    return batcher->is_coalescing;
}

/* Clients that have just had their answers are likely to ask again, and others at the same pace. */
static void coalesce(struct batcher *batcher, struct shard *shard, size_t answered)
{
    size_t active = answered + (shard->open ? shard->open->requests : 0);
    bool waits = active >= FEWEST_COALESCED && start_coalescing_timer(batcher, COALESCING_DELAY);

    shard->expected = waits ? active : 0;
    shard->coalesce_until = clock_monotonic() + COALESCING_DELAY;
    make_ready_if_due(shard);
}

static void on_coalescing_timer(evutil_socket_t fd, short what, void *context)
{
    struct batcher *batcher = context;
    nanos now = clock_monotonic(), next = NEVER;
    uint64_t expirations;

    if (read(fd, &expirations, sizeof expirations) < 0)
        return;
    batcher->is_coalescing = false;
    for (struct shard *shard = batcher->shards; shard < batcher->shards + HASH_TAG_COUNT; shard++) {
        if (shard->expected > 0 && shard->coalesce_until > now) {
            next = MIN(next, shard->coalesce_until);
        } else if (EXCHANGE(shard->expected, 0) > 0) {
            make_ready_if_due(shard);
        }
    }
    if (next != NEVER)
        start_coalescing_timer(batcher, next - now);
}

static void on_call_done(void *context, enum call_result result, const redisReply *reply)
{
    AUTO_FREE struct batch *batch = context;
    struct batcher *batcher = batch->batcher;

    if (--batch->shard->in_flight == 0)
        coalesce(batcher, batch->shard, batch->requests);
    /* The script answers with a number if not all its keys are on its node. */
    if (result == CALL_REFUSED ||
        (batch->is_cross_slot && reply && reply->type == REDIS_REPLY_INTEGER)) {
        batcher->by_slot_until = clock_monotonic() + BY_SLOT_TIME;
        update_shards(batcher, &batch->ops);
    } else if (reply && reply->type == REDIS_REPLY_STRING &&
               codec_decode(&batch->ops, (struct text){reply->str, reply->len})) {
        batcher->redis_lead = STAILQ_FIRST(&batch->ops)->answered_at - clock_wall();
        finish(batcher, &batch->ops, OPERATION_ANSWERED);
    } else {
        batcher->failed_calls++;
        finish(batcher, &batch->ops,
               result == CALL_NOT_RUN ? OPERATION_NOT_RUN : OPERATION_IN_DOUBT);
    }
}

static void flush(evutil_socket_t fd, short what, void *context)
{
    struct batcher *batcher = context;
    const struct servers *servers = batcher->caller.servers;
    struct operations none = STAILQ_HEAD_INITIALIZER(none);

    update_shards(batcher, &none);
    for (struct batch *batch; (batch = pop_ready(batcher));) {
        batcher->calls++;
        batch->shard->in_flight++;
        batch->is_cross_slot &= servers->is_cluster;
        call_script(&batcher->caller, batch->is_cross_slot ? SCRIPT_CROSS_SLOT : SCRIPT_USAGE,
                    servers->tag_slots[hash_tag_of(STAILQ_FIRST(&batch->ops)->items[0].id)],
                    codec_encode(&batch->ops, servers_policy(servers)->prefix,
                                 batcher_redis_now(batcher), batch->is_cross_slot),
                    on_call_done, batch);
    }
}

void batcher_submit(struct batcher *batcher, struct operation *op,
                    void (*done)(void *context, struct operation *op), void *context)
{
    op->done = done;
    op->context = context;
    enqueue(batcher, op);
}

void batcher_set_overdue(struct batcher *batcher, struct operation *op)
{
    op->is_overdue = true;
    batcher->shards[op->shard].overdue++;
}

bool batcher_can_reach(const struct batcher *batcher, uint64_t id)
{
    const struct servers *servers = batcher->caller.servers;

    return batcher->shards[batcher->shard_of[hash_tag_of(id)]].overdue == 0 &&
           servers_state(servers, servers->tag_slots[hash_tag_of(id)]) != SERVER_DOWN;
}

void batcher_tick(struct batcher *batcher)
{
    struct servers *servers = batcher->caller.servers;

    if (batcher->by_slot_until < clock_monotonic())
        batcher->by_slot_until = 0;
    for (size_t i = 0; i < HASH_TAG_COUNT; i++) {
        const struct server *owner = servers->owners[servers->tag_slots[i]];

        if (batcher->shards[i].overdue > 0 && owner && owner->state == SERVER_UP)
            servers_note_problem(servers, &owner->address,
                                 "it is behind, and gives no answer within store.timeout");
    }
}

void batcher_init(struct batcher *batcher, struct servers *servers)
{
    /* The event loop's own timers are too coarse for the coalescing delay. */
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    struct event_base *base = servers->setup.base;

    *batcher = (struct batcher){.caller.servers = servers};
    STAILQ_INIT(&batcher->ready);
    batcher->flush = must(evtimer_new(base, flush, batcher));
    batcher->linger = must(evtimer_new(base, make_all_ready, batcher));
    batcher->coalescing =
        must(event_new(base, timer, EV_READ | EV_PERSIST, on_coalescing_timer, batcher));
    event_add(batcher->coalescing, NULL);
}

void batcher_clear(struct batcher *batcher)
{
    AUTO_CLOSE int timer = event_get_fd(batcher->coalescing);
    struct operations unsent = STAILQ_HEAD_INITIALIZER(unsent);

    caller_clear(&batcher->caller);
    take_unsent(batcher, &unsent);
    finish(batcher, &unsent, OPERATION_NOT_RUN);
    event_free(batcher->flush);
    event_free(batcher->linger);
    event_free(batcher->coalescing);
}
