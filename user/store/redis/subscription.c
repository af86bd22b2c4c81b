#include "store/redis/subscription.h"

#include "base/memory.h"

struct subscription {
    struct servers *servers;
    struct link link;
    struct event *tick;
    char *channel;
    unsigned slot;
    void (*heard)(void *context);
    void *context;
};

static void on_message(void *context, const redisReply *reply)
{
    struct subscription *subscription = context;

    if (reply)
        subscription->heard(subscription->context);
}

static void on_opened(void *context)
{
    struct subscription *subscription = context;

    link_ask(&subscription->link, on_message, subscription, "SUBSCRIBE %s", subscription->channel);
}

/* The server's own link tells of its trouble. */
static void on_failed(void *context, const char *problem)
{
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct subscription *subscription = context;
    struct link *link = &subscription->link;
    const struct server *owner = subscription->servers->owners[subscription->slot];
    bool is_up = owner && owner->state == SERVER_UP;

    if (!is_up || !server_address_equal(&owner->address, &link->address))
        link_close(link);
    if (is_up && link->state == LINK_CLOSED)
        link_open(link, &owner->address);
    timer_start(subscription->tick, SERVERS_TICK);
}

struct subscription *subscription_open(struct servers *servers, const char *channel, unsigned slot,
                                       void (*heard)(void *context), void *context)
{
    struct subscription *subscription = xcalloc(1, sizeof *subscription);

    *subscription = (struct subscription){
        .servers = servers,
        .link = {.setup = &servers->setup,
                 .opened = on_opened,
                 .failed = on_failed,
                 .pushed = on_message,
                 .owner = subscription},
        .tick = must(evtimer_new(servers->setup.base, on_tick, subscription)),
        .channel = xstrdup(channel),
        .slot = slot,
        .heard = heard,
        .context = context,
    };
    on_tick(-1, 0, subscription);
    return subscription;
}

void subscription_close(struct subscription *subscription)
{
    link_close(&subscription->link);
    event_free(subscription->tick);
    free(subscription->channel);
    free(subscription);
}
