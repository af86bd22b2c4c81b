#include "store/redis/servers.h"

#include "base/memory.h"

#define TICK (250 * MILLISECOND)
/* A server that passes the probe but fails each real call is thus reported once, not each tick. */
#define PROBLEM_LASTS (3 * TICK)
/* A slot's next owner is wanted for as long as the slot is on its way. */
#define SPARE_LASTS (10 * SECOND)
/* Fails on a replica, and on a server that is loading, full or older than Redis 7. */
#define PROBE "#!lua\nreturn 1"

static const struct store_policy *policy_of(const struct servers *servers)
{
    return servers->setup.access->policy;
}

static void note_problem(struct servers *servers, const struct server_address *address,
                         const char *problem)
{
    AUTO_FREE char *shown = text_escape(text_of(problem));

    snprintf(servers->problem, sizeof servers->problem, "%s: %s",
             server_address_words(address).text, shown);
    servers->failed_at = clock_monotonic();
}

void server_fail(struct server *server, const char *problem)
{
    server->state = SERVER_DOWN;
    server->servers->is_stale = true;
    if (server->slot_count > 0)
        note_problem(server->servers, &server->address, problem);
}

static void on_probed(void *context, const redisReply *reply)
{
    struct server *server = context;

    if (reply && reply_is_error(reply, "ERR Error compiling")) {
        server_fail(server, "it is older than Redis 7.0");
    } else if (reply && reply->type == REDIS_REPLY_ERROR) {
        server_fail(server, reply->str);
    } else if (reply) {
        server->state = SERVER_UP;
        server->up_since = clock_monotonic();
        server->link.is_urgent = true;
    }
    if (reply && server->state != SERVER_UP)
        link_close(&server->link);
}

static void on_server_opened(void *context)
{
    struct server *server = context;

    server->known_scripts = 0;
    link_ask(&server->link, on_probed, server, "EVAL %s 0", PROBE);
}

/* Servers and what lies between close idle connections, and that is no outage. */
static void on_server_failed(void *context, const char *problem)
{
    struct server *server = context;
    struct timeval at_once = {0};

    if (server->state == SERVER_UP && STAILQ_EMPTY(&server->link.expected) &&
        clock_monotonic() - server->up_since > TICK) {
        server->state = SERVER_NEW;
        event_add(server->servers->tick, &at_once);
    } else {
        server_fail(server, problem);
    }
}

static struct server *obtain(struct servers *servers, const struct server_address *address)
{
    struct server *server;

    LIST_FOREACH (server, &servers->all, next)
        if (server_address_equal(&server->address, address))
            break;
    if (!server) {
        server = xcalloc(1, sizeof *server);
        server->servers = servers;
        server->address = *address;
        server->link = (struct link){.setup = &servers->setup,
                                     .opened = on_server_opened,
                                     .failed = on_server_failed,
                                     .owner = server};
        LIST_INSERT_HEAD(&servers->all, server, next);
        link_open(&server->link, address, false);
    }
    server->last_wanted = clock_monotonic();
    return server;
}

/* A Cluster's node leaves the host out to mean the one that it was reached by. */
static struct server *obtain_at(struct servers *servers, const struct server_address *informant,
                                struct text host, long long port)
{
    struct server_address address = *informant;

    if (port < 1 || port > UINT16_MAX || host.length >= sizeof address.host)
        return NULL;
    if (host.length > 0)
        snprintf(address.host, sizeof address.host, "%.*s", TEXT_ARGS(host));
    address.port = (uint16_t)port;
    return obtain(servers, &address);
}

struct server *servers_named(struct server *from, const char *name)
{
    const char *colon = strrchr(name, ':');

    if (!colon)
        return NULL;
    return obtain_at(from->servers, &from->address, (struct text){name, (size_t)(colon - name)},
                     strtoll(colon + 1, NULL, 10));
}

static void assign(struct servers *servers, long long first, long long last, struct server *owner)
{
    for (long long slot = first; owner && slot >= 0 && slot <= last && slot < SLOT_COUNT; slot++) {
        if (servers->owners[slot])
            servers->owners[slot]->slot_count--;
        servers->owners[slot] = owner;
        owner->slot_count++;
    }
}

void servers_move(struct servers *servers, unsigned slot, struct server *owner)
{
    assign(servers, slot, slot, owner);
    servers->is_cluster = servers->is_stale = true;
}

static long long integer_of(const redisReply *reply)
{
    return reply && reply->type == REDIS_REPLY_INTEGER ? reply->integer : -1;
}

static void take_slots(struct servers *servers, const redisReply *ranges)
{
    servers->is_cluster = true;
    for (size_t i = 0; i < ranges->elements; i++) {
        const redisReply *range = ranges->element[i], *master = reply_at(range, 2);

        assign(servers, integer_of(reply_at(range, 0)), integer_of(reply_at(range, 1)),
               obtain_at(servers, &servers->scout.address, text_of(reply_text(reply_at(master, 0))),
                         integer_of(reply_at(master, 1))));
    }
}

static bool lacks_owners(const struct servers *servers, bool down_will_do)
{
    unsigned owned = 0;
    const struct server *server;

    LIST_FOREACH (server, &servers->all, next)
        owned += server->state == SERVER_DOWN && !down_will_do ? 0 : server->slot_count;
    return owned < SLOT_COUNT;
}

/* While the owners answer, a scout's trouble is nobody else's. */
static void on_scout_failed(void *context, const char *problem)
{
    struct servers *servers = context;
    struct timeval at_once = {0};

    servers->is_asking = false;
    servers->is_stale = true;
    if (++servers->scout_failures < policy_of(servers)->server_count)
        event_add(servers->tick, &at_once);
    else if (lacks_owners(servers, true))
        note_problem(servers, &servers->scout.address, problem);
}

/* Returns why the reply is no answer, or NULL. */
static const char *take_owners(struct servers *servers, const redisReply *reply)
{
    const struct server_address *informant = &servers->scout.address;
    bool is_sentinel = servers->scout.is_sentinel;

    if (is_sentinel && reply->type == REDIS_REPLY_ARRAY)
        assign(servers, 0, SLOT_COUNT - 1,
               obtain_at(servers, informant, text_of(reply_text(reply_at(reply, 0))),
                         strtoll(reply_text(reply_at(reply, 1)), NULL, 10)));
    else if (is_sentinel && reply->type != REDIS_REPLY_ERROR)
        return "this Sentinel knows no master of the name in store.sentinel";
    else if (reply->type == REDIS_REPLY_ARRAY)
        take_slots(servers, reply);
    else if (is_sentinel || servers->is_cluster ||
             !(reply_is_error(reply, "ERR") || reply_is_error(reply, "NOPERM")))
        return reply->type == REDIS_REPLY_ERROR ? reply->str : "it gave no list of slots";
    else if (!servers->owners[0] || servers->owners[0]->state == SERVER_DOWN)
        assign(servers, 0, SLOT_COUNT - 1, obtain(servers, informant));
    return lacks_owners(servers, true) ? "it knows of no server for some of the slots" : NULL;
}

static void on_scouted(void *context, const redisReply *reply)
{
    struct servers *servers = context;

    if (!reply)
        return;

    const char *problem = take_owners(servers, reply);
    if (problem) {
        on_scout_failed(servers, problem);
    } else {
        servers->is_asking = false;
        servers->scout_failures = 0;
    }
    /* A master that was replaced can go on taking writes, so a Sentinel is asked all the time. */
    if (problem || !servers->scout.is_sentinel || lacks_owners(servers, false))
        link_close(&servers->scout);
}

static void ask_for_owners(void *context)
{
    struct servers *servers = context;

    servers->is_asking = true;
    if (servers->scout.is_sentinel)
        link_ask(&servers->scout, on_scouted, servers, "SENTINEL get-master-addr-by-name %s",
                 policy_of(servers)->sentinel);
    else
        link_ask(&servers->scout, on_scouted, servers, "CLUSTER SLOTS");
}

/* Those that the policy names take turns with those of the Cluster that are up. */
static const struct server_address *next_informant(struct servers *servers)
{
    const struct store_policy *policy = policy_of(servers);
    const struct server *server;

    if (servers->scouted < policy->server_count)
        return &policy->servers[servers->scouted++];

    size_t skip = servers->scouted++ - policy->server_count;
    LIST_FOREACH (server, &servers->all, next)
        if (servers->is_cluster && server->state == SERVER_UP && skip-- == 0)
            return &server->address;
    servers->scouted = 1;
    return &policy->servers[0];
}

static void scout(struct servers *servers)
{
    bool has_sentinel = policy_of(servers)->sentinel;

    if (servers->scout.state == LINK_OPEN && !servers->is_asking) {
        ask_for_owners(servers);
    } else if (servers->scout.state == LINK_CLOSED &&
               (has_sentinel || servers->is_stale || lacks_owners(servers, false))) {
        servers->is_stale = false;
        link_open(&servers->scout, next_informant(servers), has_sentinel);
    }
}

static void on_listener_opened(void *context)
{
    struct servers *servers = context;

    link_ask(&servers->listener, servers->listener.pushed, servers, "SUBSCRIBE %s",
             servers->channel);
}

static void on_listener_failed(void *context, const char *problem)
{
}

static void on_message(void *context, const redisReply *reply)
{
    struct servers *servers = context;

    if (reply)
        servers->heard(servers->heard_context);
}

static void keep_listening(struct servers *servers)
{
    const struct server *owner = servers->owners[servers->channel_slot];
    bool is_up = owner && owner->state == SERVER_UP;

    if (!is_up || !server_address_equal(&owner->address, &servers->listener.address))
        link_close(&servers->listener);
    if (is_up && servers->channel && servers->listener.state == LINK_CLOSED)
        link_open(&servers->listener, &owner->address, false);
}

static void server_free(struct server *server)
{
    server->state = SERVER_DOWN;
    link_close(&server->link);
    LIST_REMOVE(server, next);
    free(server);
}

/* A failed server's link stays until now, so that the replies on their way are not lost. */
static void tend(struct server *server, nanos now)
{
    if (server->slot_count > 0)
        server->last_wanted = now;
    if (now - server->last_wanted > SPARE_LASTS) {
        server_free(server);
        return;
    }
    if (server->state == SERVER_DOWN && server->link.is_urgent)
        link_close(&server->link);
    if (server->link.state == LINK_CLOSED)
        link_open(&server->link, &server->address, false);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct servers *servers = context;
    struct timeval tick = timeval_of(TICK);

    for (struct server *next, *server = LIST_FIRST(&servers->all); server; server = next) {
        next = LIST_NEXT(server, next);
        tend(server, clock_monotonic());
    }
    scout(servers);
    keep_listening(servers);
    event_add(servers->tick, &tick);
}

struct servers *servers_open(struct link_setup setup)
{
    struct servers *servers = xcalloc(1, sizeof *servers);

    servers->setup = setup;
    servers->scout = (struct link){.setup = &servers->setup,
                                   .opened = ask_for_owners,
                                   .failed = on_scout_failed,
                                   .owner = servers};
    servers->listener = (struct link){.setup = &servers->setup,
                                      .opened = on_listener_opened,
                                      .failed = on_listener_failed,
                                      .pushed = on_message,
                                      .owner = servers};
    servers->tick = must(evtimer_new(setup.base, on_tick, servers));
    on_tick(-1, 0, servers);
    return servers;
}

void servers_close(struct servers *servers)
{
    memset(servers->owners, 0, sizeof servers->owners);
    link_close(&servers->scout);
    link_close(&servers->listener);
    for (struct server *next, *server = LIST_FIRST(&servers->all); server; server = next) {
        next = LIST_NEXT(server, next);
        server_free(server);
    }
    event_free(servers->tick);
    free(servers->channel);
    free(servers);
}

/* CRC-16/XMODEM, as the Cluster specification lays down. */
unsigned servers_slot_of(const char *tag)
{
    unsigned crc = 0;

    for (; *tag; tag++) {
        crc ^= (unsigned)(unsigned char)*tag << 8;
        for (int bit = 0; bit < 8; bit++)
            crc = crc & 0x8000 ? crc << 1 ^ 0x1021 : crc << 1;
    }
    return crc % SLOT_COUNT;
}

enum server_state servers_state(const struct servers *servers, unsigned slot)
{
    if (servers->owners[slot])
        return servers->owners[slot]->state;
    return servers->failed_at || servers->is_cluster ? SERVER_DOWN : SERVER_NEW;
}

const char *servers_problem(const struct servers *servers)
{
    if (!servers->failed_at)
        return NULL;
    return lacks_owners(servers, false) || clock_monotonic() - servers->failed_at < PROBLEM_LASTS
               ? servers->problem
               : NULL;
}

void servers_listen(struct servers *servers, const char *channel, unsigned slot,
                    void (*heard)(void *context), void *context)
{
    servers->channel = xstrdup(channel);
    servers->channel_slot = slot;
    servers->heard = heard;
    servers->heard_context = context;
}
