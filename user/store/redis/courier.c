#include "store/redis/courier.h"

#include <sys/timerfd.h>

#include "base/memory.h"

/* The longest that a crowd of requests waits to be complete. */
#define MUSTER MILLISECOND

enum {
    /* Redis serves nobody else while a script runs. This many take it about a millisecond. */
    BATCH_ITEMS = 256,
    /* Orders wait this fraction of the timeout for a call that is slow to return. Waiting is what
     * makes a busy Redis get larger calls instead of more. */
    LINGER_SHARE = 4,
    /* With fewer requests about than this, none waits for others. */
    LEAST_CROWD = 8,
};

struct batch {
    struct courier *courier;
    struct lane *lane;
    struct orders orders;
    size_t items, requests;
    bool is_ready;
    STAILQ_ENTRY(batch) next;
};

static void give_back(struct batch *batch, enum order_state state)
{
    for (struct order *order; (order = STAILQ_FIRST(&batch->orders));) {
        STAILQ_REMOVE_HEAD(&batch->orders, next);
        order->state = state;
        order->lane->overdue -= order->is_overdue;
        batch->courier->returned(batch->courier, order);
    }
    free(batch);
}

/* It goes on gathering until the loop has run whatever else is due. */
static void make_ready(struct batch *batch)
{
    if (batch && !EXCHANGE(batch->is_ready, true)) {
        STAILQ_INSERT_TAIL(&batch->courier->ready, batch, next);
        event_active(batch->courier->departure, EV_TIMEOUT, 0);
    }
}

static void make_ready_if_due(struct lane *lane)
{
    if (lane->gathering && lane->calls_out == 0 && lane->gathering->requests >= lane->crowd)
        make_ready(lane->gathering);
}

/*
 * Clients that have just had their answers are likely to ask again, and others at the same pace.
 * A Cluster's lanes each see too little of a crowd, so only the first has this.
 */
static void start_muster(struct courier *courier, struct lane *lane, size_t answered)
{
    size_t crowd = answered + (lane->gathering ? lane->gathering->requests : 0);
    const struct itimerspec once = {.it_value.tv_nsec = MUSTER};
    bool waits = crowd >= LEAST_CROWD && lane == &courier->lanes[0] &&
                 timerfd_settime(event_get_fd(courier->muster), 0, &once, NULL) == 0;

    lane->crowd = waits ? crowd : 0;
    make_ready_if_due(lane);
}

static void end_muster(evutil_socket_t fd, short what, void *context)
{
    struct lane *lane = &((struct courier *)context)->lanes[0];
    uint64_t expirations;

    if (read(fd, &expirations, sizeof expirations) > 0) {
        lane->crowd = 0;
        make_ready_if_due(lane);
    }
}

static void on_done(void *context, enum call_result result, const redisReply *reply)
{
    struct batch *batch = context;
    struct courier *courier = batch->courier;
    enum order_state state = result == CALL_NOT_RUN ? ORDER_NOT_RUN : ORDER_IN_DOUBT;

    if (reply && reply->type == REDIS_REPLY_STRING &&
        batch_read(&batch->orders, (struct text){reply->str, reply->len})) {
        courier->redis_lead = STAILQ_FIRST(&batch->orders)->answered_at - clock_wall();
        state = ORDER_ANSWERED;
    }
    courier->failed_calls += state != ORDER_ANSWERED;
    if (--batch->lane->calls_out == 0)
        start_muster(courier, batch->lane, batch->requests);
    give_back(batch, state);
}

static struct batch *next_ready(struct courier *courier)
{
    struct batch *batch = STAILQ_FIRST(&courier->ready);

    if (batch) {
        STAILQ_REMOVE_HEAD(&courier->ready, next);
        if (batch->lane->gathering == batch)
            batch->lane->gathering = NULL;
    }
    return batch;
}

static void depart(evutil_socket_t fd, short what, void *context)
{
    struct courier *courier = context;
    const char *prefix = servers_policy(courier->servers)->prefix;

    for (struct batch *batch; (batch = next_ready(courier));) {
        courier->calls++;
        batch->lane->calls_out++;
        call_script(courier->servers, SCRIPT_USAGE, batch->lane->slot,
                    batch_write(&batch->orders, prefix, clock_wall() + courier->redis_lead),
                    on_done, batch);
    }
}

static void make_all_ready(evutil_socket_t fd, short what, void *context)
{
    struct courier *courier = context;

    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        make_ready(courier->lanes[lane].gathering);
}

static unsigned lane_for(const struct courier *courier, uint64_t id)
{
    return servers_are_one(courier->servers) ? 0 : lane_of(id);
}

void courier_note_overdue(struct order *order)
{
    order->is_overdue = true;
    order->lane->overdue++;
}

void courier_report_overdue(const struct courier *courier)
{
    for (const struct lane *lane = courier->lanes; lane < courier->lanes + LANE_COUNT; lane++) {
        const struct server *owner = lane->overdue ? courier->servers->owners[lane->slot] : NULL;

        if (owner && owner->state == SERVER_UP)
            servers_note_problem(courier->servers, &owner->address,
                                 "it is behind, and gives no answer within store.timeout");
    }
}

bool courier_reaches(const struct courier *courier, uint64_t id)
{
    const struct lane *lane = &courier->lanes[lane_for(courier, id)];

    return lane->overdue == 0 && servers_state(courier->servers, lane->slot) != SERVER_DOWN;
}

void courier_send(struct courier *courier, struct order *order)
{
    struct lane *lane = order->lane = &courier->lanes[lane_for(courier, order->items[0].id)];
    struct batch *batch = lane->gathering;

    if (!batch) {
        batch = lane->gathering = xcalloc(1, sizeof *batch);
        *batch = (struct batch){courier, lane, .orders = STAILQ_HEAD_INITIALIZER(batch->orders)};
        if (lane->calls_out > 0 && !evtimer_pending(courier->linger, NULL))
            timer_start(courier->linger, servers_policy(courier->servers)->timeout / LINGER_SHARE);
    }
    STAILQ_INSERT_TAIL(&batch->orders, order, next);
    batch->items += order->count;
    batch->requests += order->job != NULL;
    if (batch->items >= BATCH_ITEMS)
        make_ready(TAKE(lane->gathering));
    make_ready_if_due(lane);
}

void courier_init(struct courier *courier, struct servers *servers,
                  void (*returned)(struct courier *courier, struct order *order))
{
    /* The event loop's own timers are too coarse for a muster. */
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);

    *courier = (struct courier){.servers = servers, .returned = returned};
    STAILQ_INIT(&courier->ready);
    courier->departure = must(evtimer_new(servers->setup.base, depart, courier));
    courier->linger = must(evtimer_new(servers->setup.base, make_all_ready, courier));
    courier->muster =
        must(event_new(servers->setup.base, timer, EV_READ | EV_PERSIST, end_muster, courier));
    event_add(courier->muster, NULL);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        courier->lanes[lane].slot = (uint16_t)servers_slot_of(lane_tag(lane).text);
}

void courier_clear(struct courier *courier)
{
    AUTO_CLOSE int timer = event_get_fd(courier->muster);

    make_all_ready(-1, 0, courier);
    for (struct batch *batch; (batch = next_ready(courier));)
        give_back(batch, ORDER_NOT_RUN);
    event_free(courier->departure);
    event_free(courier->linger);
    event_free(courier->muster);
}
