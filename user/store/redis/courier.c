#include "store/redis/courier.h"

#include "base/memory.h"

/* How long orders wait for a call that is slow to return, as from a distant Redis. */
#define LINGER (2 * MILLISECOND)

/* Redis serves nobody else while a script runs. This many take it under a millisecond. */
enum {
    BATCH_ITEMS = 256
};

struct batch {
    struct courier *courier;
    struct orders orders;
    size_t items;
};

static void give_back(struct courier *courier, struct orders *orders, int state)
{
    for (struct order *order; (order = STAILQ_FIRST(orders));) {
        STAILQ_REMOVE_HEAD(orders, next);
        order->state = state;
        courier->returned(courier, order);
    }
}

static void on_done(void *context, enum call_result result, const redisReply *reply)
{
    AUTO_FREE struct batch *batch = context;
    struct courier *courier = batch->courier;
    int state = result == CALL_NOT_RUN ? ORDER_NOT_RUN : ORDER_IN_DOUBT;

    if (reply && reply->type == REDIS_REPLY_STRING &&
        batch_read(&batch->orders, (struct text){reply->str, reply->len})) {
        courier->redis_lead = STAILQ_FIRST(&batch->orders)->answered_at - clock_wall();
        state = ORDER_ANSWERED;
    }
    courier->failed_calls += state != ORDER_ANSWERED;
    give_back(courier, &batch->orders, state);
    if (--courier->calls_out == 0 && !STAILQ_EMPTY(&courier->waiting))
        event_active(courier->departure, EV_TIMEOUT, 0);
}

static void dispatch(struct batch *batch)
{
    struct courier *courier = batch->courier;
    struct servers *servers = courier->servers;
    unsigned lane = lane_of(STAILQ_FIRST(&batch->orders)->items[0].id);

    courier->calls++;
    courier->calls_out++;
    call_script(servers, SCRIPT_USAGE, courier->slots[lane],
                batch_write(&batch->orders, servers->setup.access->policy->prefix,
                            clock_wall() + courier->redis_lead),
                on_done, batch);
}

static void depart(evutil_socket_t fd, short what, void *context)
{
    struct courier *courier = context;
    bool by_lane = !servers_are_one(courier->servers);
    struct batch *batches[LANE_COUNT] = {0};

    event_del(courier->departure);
    courier->waiting_items = 0;
    for (struct order *order; (order = STAILQ_FIRST(&courier->waiting));) {
        struct batch **batch = &batches[by_lane ? lane_of(order->items[0].id) : 0];

        if (!*batch) {
            *batch = xcalloc(1, sizeof **batch);
            (*batch)->courier = courier;
            STAILQ_INIT(&(*batch)->orders);
        }
        STAILQ_REMOVE_HEAD(&courier->waiting, next);
        STAILQ_INSERT_TAIL(&(*batch)->orders, order, next);
        (*batch)->items += order->count;
        if ((*batch)->items >= BATCH_ITEMS)
            dispatch(TAKE(*batch));
    }
    for (size_t lane = 0; lane < (by_lane ? LANE_COUNT : 1); lane++)
        if (batches[lane])
            dispatch(batches[lane]);
}

void courier_send(struct courier *courier, struct order *order)
{
    struct timeval linger = timeval_of(LINGER);
    bool is_first = STAILQ_EMPTY(&courier->waiting);

    STAILQ_INSERT_TAIL(&courier->waiting, order, next);
    courier->waiting_items += order->count;
    if ((is_first && courier->calls_out == 0) || courier->waiting_items >= BATCH_ITEMS)
        event_active(courier->departure, EV_TIMEOUT, 0);
    else if (is_first)
        event_add(courier->departure, &linger);
}

void courier_init(struct courier *courier, struct servers *servers,
                  void (*returned)(struct courier *courier, struct order *order))
{
    *courier = (struct courier){.servers = servers, .returned = returned};
    STAILQ_INIT(&courier->waiting);
    courier->departure = must(evtimer_new(servers->setup.base, depart, courier));
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        courier->slots[lane] = (uint16_t)servers_slot_of(lane_tag(lane).text);
}

void courier_clear(struct courier *courier)
{
    give_back(courier, &courier->waiting, ORDER_NOT_RUN);
    event_free(courier->departure);
}
