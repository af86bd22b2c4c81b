#include "store/redis/pending.h"

#include <sys/param.h>

#include "base/memory.h"
#include "base/timer.h"

/* The event loop's timers run on the kernel's tick, and can be late by that. */
#define TIMER_SLACK (5 * MILLISECOND)

/* Redis needs most of the default timeout for this many, and each holds its request's memory. */
enum { MOST_PENDING = 32768 };

STAILQ_HEAD(followers, pending);

struct pending {
    struct query query;
    struct pending_queue *queue;
    uint64_t denial_id;
    nanos deadline; /* on the monotonic clock */
    struct followers followers;
    STAILQ_ENTRY(pending) next_follower;
    TAILQ_ENTRY(pending) next;
};

/* Returns whether Redis decided it all. */
static bool decide(struct pending *pending)
{
    enum query_result result = query_finish(&pending->query);

    pending->queue->answered += result == QUERY_ANSWERED;
    pending->queue->fallbacks += result != QUERY_ANSWERED;
    pending->queue->damaged += result == QUERY_DAMAGED;
    return result == QUERY_ANSWERED;
}

/* Returns false, having decided it here, if nothing was sent. */
static bool ask(struct pending *pending, bool may_send)
{
    query_send(&pending->query, may_send && !pending->queue->is_drained);
    if (pending->query.in_flight > 0)
        return true;
    decide(pending);
    return false;
}

static void reply(struct pending *pending)
{
    struct transaction *transaction = pending->query.transaction;

    TAILQ_REMOVE(&pending->queue->all, pending, next);
    pending->queue->count--;
    free(pending);
    transaction->done(transaction);
}

static struct denial *denial_of(const struct pending *pending)
{
    return map_find(&pending->queue->denials.map, pending->denial_id);
}

/* How many more of the same request there is room for. */
static uint64_t room_after(const struct transaction *transaction)
{
    uint64_t room = UINT64_MAX;

    for (size_t i = 0; i < transaction->count; i++) {
        const struct charge *charge = &transaction->charges[i];

        if (!charge->dry_run && charge_takes(charge))
            room = MIN(room, charge->outcome.remaining / charge->cost);
    }
    return room;
}

/* As many as may fit ask Redis, and the last of those leads the others. */
static void release(struct followers *followers, bool may_send, uint64_t room)
{
    for (struct pending *next; (next = STAILQ_FIRST(followers));) {
        STAILQ_REMOVE_HEAD(followers, next_follower);
        if (denials_apply(&next->queue->denials, denial_of(next), next->query.transaction) ||
            !ask(next, may_send)) {
            reply(next);
        } else if (room-- <= 1) {
            STAILQ_CONCAT(&next->followers, followers);
            if (denial_of(next))
                denial_of(next)->leader = next;
        }
    }
}

static void finish(struct query *query)
{
    struct pending *pending = (struct pending *)query;
    struct denial *denial = denial_of(pending);
    struct followers followers = STAILQ_HEAD_INITIALIZER(followers);

    if (denial && denial->leader == pending)
        denial->leader = NULL;
    STAILQ_CONCAT(&followers, &pending->followers);

    bool is_answered = decide(pending);
    uint64_t room = STAILQ_EMPTY(&followers) ? 0 : room_after(query->transaction);
    if (is_answered)
        denials_learn(&pending->queue->denials, pending->denial_id, query->transaction);
    reply(pending);
    release(&followers, is_answered, room);
}

static void watch_deadline(struct pending_queue *queue, nanos now)
{
    const struct pending *oldest = TAILQ_FIRST(&queue->all);

    if (oldest && !evtimer_pending(queue->deadline, NULL))
        timer_start(queue->deadline, oldest->deadline - now);
}

/* A follower is younger than its leader, so it is never the oldest. */
static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    struct pending_queue *queue = context;
    nanos now = clock_monotonic();

    for (struct pending *oldest; (oldest = TAILQ_FIRST(&queue->all)) && oldest->deadline <= now;)
        finish(&oldest->query);
    watch_deadline(queue, now);
}

static void enqueue(struct pending_queue *queue, struct pending *pending)
{
    nanos now = clock_monotonic(), timeout = batcher_policy(queue->backlog->batcher)->timeout;

    pending->deadline = now + timeout - MIN(timeout / 4, TIMER_SLACK);
    TAILQ_INSERT_TAIL(&queue->all, pending, next);
    queue->count++;
    watch_deadline(queue, now);
}

int pending_transact(struct pending_queue *queue, struct transaction *transaction)
{
    uint64_t id = denial_id(transaction);
    /* While a reset is in flight, the answers that come first still have the old usage. */
    bool must_ask = (transaction->only_looks && !transaction->is_refused) ||
                    queue->backlog->resets->in_flight > 0;
    struct denial *denial = must_ask ? NULL : map_find(&queue->denials.map, id);
    bool has_room = queue->count < MOST_PENDING;

    if (denials_apply(&queue->denials, denial, transaction))
        return 0;

    AUTO_FREE struct pending *pending = xcalloc(1, sizeof *pending);
    *pending = (struct pending){{queue->backlog, transaction, .answered = finish},
                                queue,
                                id,
                                .followers = STAILQ_HEAD_INITIALIZER(pending->followers)};
    if (has_room && denial && denial->leader)
        STAILQ_INSERT_TAIL(&((struct pending *)denial->leader)->followers, pending, next_follower);
    else if (!ask(pending, has_room))
        return 0;
    else if (denial)
        denial->leader = pending;
    enqueue(queue, TAKE(pending));
    return STORE_PENDING;
}

void pending_drain(struct pending_queue *queue)
{
    queue->is_drained = true;
    while (!TAILQ_EMPTY(&queue->all))
        finish(&TAILQ_FIRST(&queue->all)->query);
}

void pending_init(struct pending_queue *queue, struct backlog *backlog)
{
    *queue =
        (struct pending_queue){backlog, .denials = {backlog->cache, .map = MAP_OF(struct denial)}};
    TAILQ_INIT(&queue->all);
    queue->deadline =
        must(evtimer_new(backlog->batcher->caller.servers->setup.base, on_deadline, queue));
}

void pending_clear(struct pending_queue *queue)
{
    map_clear(&queue->denials.map);
    event_free(queue->deadline);
}
