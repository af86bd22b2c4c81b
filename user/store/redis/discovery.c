#include "store/redis/discovery.h"

#include "base/memory.h"
#include "base/timer.h"

struct discovery {
    struct servers *servers;
    struct link link;
    struct event *tick;
    size_t turn;     /* counts through those that it may ask */
    size_t failures; /* in a row */
    bool is_asking;
};

static void assign_all(struct discovery *discovery, const char *host, long long port)
{
    servers_assign(
        discovery->servers, 0, SLOT_COUNT - 1,
        servers_obtain(discovery->servers, &discovery->link.address, text_of(host), port));
}

/* The functions that take a reply return why it is no answer, or NULL. */
static const char *take_master(struct discovery *discovery, const redisReply *reply)
{
    if (reply_is_error(reply, "ERR unknown command"))
        return "it is no Sentinel, though store.sentinel is set";
    if (reply->type == REDIS_REPLY_ERROR)
        return reply->str;
    if (!reply_at(reply, 1))
        return "this Sentinel knows no master of the name in store.sentinel";
    assign_all(discovery, reply_text(reply_at(reply, 0)), reply_number(reply_at(reply, 1)));
    return NULL;
}

/* A node is its host, port, id and other names. One that should have a hostname may lack it. */
static struct server *node_of(struct discovery *discovery, const redisReply *node)
{
    const char *host = reply_text(reply_at(node, 0));

    if (strcmp(host, "?") == 0)
        host = reply_field(reply_at(node, 3), "ip");
    return servers_obtain(discovery->servers, &discovery->link.address, text_of(host),
                          reply_number(reply_at(node, 1)));
}

static const char *take_slots(struct discovery *discovery, const redisReply *ranges)
{
    const redisReply *range;

    if (ranges->type != REDIS_REPLY_ARRAY)
        return ranges->type == REDIS_REPLY_ERROR ? ranges->str : "it gave no list of slots";
    discovery->servers->has_slot_map = discovery->servers->is_cluster = true;
    for (size_t i = 0; (range = reply_at(ranges, i)); i++)
        servers_assign(discovery->servers, reply_number(reply_at(range, 0)),
                       reply_number(reply_at(range, 1)), node_of(discovery, reply_at(range, 2)));
    return NULL;
}

/* One that will not list slots is taken to own them all. If it does not, its errors will tell. */
static const char *take_owners(struct discovery *discovery, const redisReply *reply)
{
    if (discovery->link.is_sentinel)
        return take_master(discovery, reply);
    if (discovery->servers->has_slot_map ||
        !(reply_is_error(reply, "ERR") || reply_is_error(reply, "NOPERM")))
        return take_slots(discovery, reply);
    if (!servers_serve_all(discovery->servers))
        assign_all(discovery, "", discovery->link.address.port);
    return NULL;
}

/* While every slot has an owner, a failure to ask is not worth reporting. */
static void on_failed(void *context, const char *problem)
{
    struct discovery *discovery = context;
    struct servers *servers = discovery->servers;

    discovery->is_asking = false;
    servers->is_stale = true;
    if (++discovery->failures < servers_policy(servers)->server_count)
        timer_start(discovery->tick, 0);
    else if (!servers_own_all(servers))
        servers_note_problem(servers, &discovery->link.address, problem);
}

static void on_answer(void *context, const redisReply *reply)
{
    struct discovery *discovery = context;

    if (!reply)
        return;

    const char *problem = take_owners(discovery, reply);
    if (!problem && !servers_own_all(discovery->servers))
        problem = "it knows of no server for some of the slots";
    if (problem) {
        on_failed(discovery, problem);
    } else {
        discovery->is_asking = false;
        discovery->failures = 0;
    }
    /* A master that was replaced can go on taking writes, so a Sentinel is asked all the time. */
    if (problem || !discovery->link.is_sentinel || !servers_serve_all(discovery->servers))
        link_close(&discovery->link);
}

static void ask(void *context)
{
    struct discovery *discovery = context;

    discovery->is_asking = true;
    if (discovery->link.is_sentinel)
        link_command(&discovery->link, on_answer, discovery, "SENTINEL get-master-addr-by-name %s",
                     servers_policy(discovery->servers)->sentinel);
    else
        link_command(&discovery->link, on_answer, discovery, "CLUSTER SLOTS");
}

/* Those that the policy names take turns with those of the Cluster that are up. */
static const struct server_address *next_to_ask(struct discovery *discovery)
{
    const struct store_policy *policy = servers_policy(discovery->servers);
    const struct server *server;

    if (discovery->turn < policy->server_count)
        return &policy->servers[discovery->turn++];

    size_t skip = discovery->turn++ - policy->server_count;
    LIST_FOREACH (server, &discovery->servers->all, next)
        if (discovery->servers->has_slot_map && server->state == SERVER_UP && skip-- == 0)
            return &server->address;
    discovery->turn = 1;
    return &policy->servers[0];
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct discovery *discovery = context;
    struct servers *servers = discovery->servers;

    if (discovery->link.state == LINK_OPEN && !discovery->is_asking) {
        ask(discovery);
    } else if (discovery->link.state == LINK_CLOSED &&
               (discovery->link.is_sentinel || servers->is_stale || !servers_serve_all(servers))) {
        servers->is_stale = false;
        link_open(&discovery->link, next_to_ask(discovery));
    }
    timer_start(discovery->tick, SERVERS_TICK);
}

struct discovery *discovery_open(struct servers *servers)
{
    struct discovery *discovery = xcalloc(1, sizeof *discovery);

    discovery->servers = servers;
    discovery->link = (struct link){.setup = &servers->setup,
                                    .opened = ask,
                                    .failed = on_failed,
                                    .owner = discovery,
                                    .is_sentinel = servers_policy(servers)->sentinel};
    discovery->tick = must(evtimer_new(servers->setup.base, on_tick, discovery));
    on_tick(-1, 0, discovery);
    return discovery;
}

void discovery_close(struct discovery *discovery)
{
    link_close(&discovery->link);
    event_free(discovery->tick);
    free(discovery);
}
