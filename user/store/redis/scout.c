#include "store/redis/scout.h"

#include "base/memory.h"

struct scout {
    struct servers *servers;
    struct link link;
    struct event *tick;
    size_t turn;     /* counts through those that it may ask */
    size_t failures; /* in a row */
    bool is_asking;
    bool has_had_slots;
};

static void assign_all(struct scout *scout, const char *host, long long port)
{
    servers_assign(scout->servers, 0, SLOT_COUNT - 1,
                   servers_obtain(scout->servers, &scout->link.address, text_of(host), port));
}

/* The functions that take a reply return why it is no answer, or NULL. */
static const char *take_master(struct scout *scout, const redisReply *reply)
{
    if (reply_is_error(reply, "ERR unknown command"))
        return "it is no Sentinel, though store.sentinel is set";
    if (reply->type == REDIS_REPLY_ERROR)
        return reply->str;
    if (!reply_at(reply, 1))
        return "this Sentinel knows no master of the name in store.sentinel";
    assign_all(scout, reply_text(reply_at(reply, 0)), reply_number(reply_at(reply, 1)));
    return NULL;
}

/* A node is its host, port, id and other names. One that should have a hostname may lack it. */
static struct server *node_of(struct scout *scout, const redisReply *node)
{
    const char *host = reply_text(reply_at(node, 0));

    if (strcmp(host, "?") == 0)
        host = reply_field(reply_at(node, 3), "ip");
    return servers_obtain(scout->servers, &scout->link.address, text_of(host),
                          reply_number(reply_at(node, 1)));
}

static const char *take_slots(struct scout *scout, const redisReply *ranges)
{
    const redisReply *range;

    if (ranges->type != REDIS_REPLY_ARRAY)
        return ranges->type == REDIS_REPLY_ERROR ? ranges->str : "it gave no list of slots";
    scout->has_had_slots = scout->servers->is_cluster = true;
    for (size_t i = 0; (range = reply_at(ranges, i)); i++)
        servers_assign(scout->servers, reply_number(reply_at(range, 0)),
                       reply_number(reply_at(range, 1)), node_of(scout, reply_at(range, 2)));
    return NULL;
}

/* One that will not list slots is taken to own them all. If it does not, its errors will tell. */
static const char *take_owners(struct scout *scout, const redisReply *reply)
{
    if (scout->link.is_sentinel)
        return take_master(scout, reply);
    if (scout->has_had_slots || !(reply_is_error(reply, "ERR") || reply_is_error(reply, "NOPERM")))
        return take_slots(scout, reply);
    if (!servers_serve_all(scout->servers))
        assign_all(scout, "", scout->link.address.port);
    return NULL;
}

/* While the owners answer, a scout's trouble is nobody else's. */
static void on_failed(void *context, const char *problem)
{
    struct scout *scout = context;
    struct servers *servers = scout->servers;

    scout->is_asking = false;
    servers->is_stale = true;
    if (++scout->failures < servers_policy(servers)->server_count)
        timer_start(scout->tick, 0);
    else if (!servers_own_all(servers))
        servers_note_problem(servers, &scout->link.address, problem);
}

static void on_answer(void *context, const redisReply *reply)
{
    struct scout *scout = context;

    if (!reply)
        return;

    const char *problem = take_owners(scout, reply);
    if (!problem && !servers_own_all(scout->servers))
        problem = "it knows of no server for some of the slots";
    if (problem) {
        on_failed(scout, problem);
    } else {
        scout->is_asking = false;
        scout->failures = 0;
    }
    /* A master that was replaced can go on taking writes, so a Sentinel is asked all the time. */
    if (problem || !scout->link.is_sentinel || !servers_serve_all(scout->servers))
        link_close(&scout->link);
}

static void ask(void *context)
{
    struct scout *scout = context;

    scout->is_asking = true;
    if (scout->link.is_sentinel)
        link_ask(&scout->link, on_answer, scout, "SENTINEL get-master-addr-by-name %s",
                 servers_policy(scout->servers)->sentinel);
    else
        link_ask(&scout->link, on_answer, scout, "CLUSTER SLOTS");
}

/* Those that the policy names take turns with those of the Cluster that are up. */
static const struct server_address *next_informant(struct scout *scout)
{
    const struct store_policy *policy = servers_policy(scout->servers);
    const struct server *server;

    if (scout->turn < policy->server_count)
        return &policy->servers[scout->turn++];

    size_t skip = scout->turn++ - policy->server_count;
    LIST_FOREACH (server, &scout->servers->all, next)
        if (scout->has_had_slots && server->state == SERVER_UP && skip-- == 0)
            return &server->address;
    scout->turn = 1;
    return &policy->servers[0];
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct scout *scout = context;
    struct servers *servers = scout->servers;

    if (scout->link.state == LINK_OPEN && !scout->is_asking) {
        ask(scout);
    } else if (scout->link.state == LINK_CLOSED &&
               (scout->link.is_sentinel || servers->is_stale || !servers_serve_all(servers))) {
        servers->is_stale = false;
        link_open(&scout->link, next_informant(scout));
    }
    timer_start(scout->tick, SERVERS_TICK);
}

struct scout *scout_open(struct servers *servers)
{
    struct scout *scout = xcalloc(1, sizeof *scout);

    scout->servers = servers;
    scout->link = (struct link){.setup = &servers->setup,
                                .opened = ask,
                                .failed = on_failed,
                                .owner = scout,
                                .is_sentinel = servers_policy(servers)->sentinel};
    scout->tick = must(evtimer_new(servers->setup.base, on_tick, scout));
    on_tick(-1, 0, scout);
    return scout;
}

void scout_close(struct scout *scout)
{
    link_close(&scout->link);
    event_free(scout->tick);
    free(scout);
}
