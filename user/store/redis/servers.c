#include "store/redis/servers.h"

#include "base/memory.h"
#include "base/timer.h"

/* A server that passes the probe but fails each real call is thus reported once, not each tick. */
#define PROBLEM_LASTS (3 * SERVERS_TICK)
/* A slot's next owner is wanted for as long as the slot is on its way. */
#define SPARE_LASTS (10 * SECOND)

void servers_note_problem(struct servers *servers, const struct server_address *address,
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
        servers_note_problem(server->servers, &server->address, problem);
}

static void reject(struct server *server, const char *problem)
{
    server_fail(server, problem);
    link_close(&server->link);
}

unsigned server_first_tag(const struct server *server)
{
    const struct servers *servers = server->servers;
    unsigned tag = 0;

    while (tag + 1 < HASH_TAG_COUNT && servers->owners[servers->tag_slots[tag]] != server)
        tag++;
    return tag;
}

/* Runs a script with a key that it never touches: on a Cluster, one that this server owns. */
static void eval(struct server *server, link_replied *replied, const char *command,
                 const char *script)
{
    link_command(&server->link, replied, server, "%s %s 1 %s:" KEY_VERSION ":{%02x}probe", command,
                 script, servers_policy(server->servers)->prefix, server_first_tag(server));
}

/*
 * A server neither saves nor replicates the scripts that it has run. So if it knows this daemon's
 * marker, it is the process that it was before, which takes no ACL right to find out.
 */
static void on_marker(void *context, const redisReply *reply)
{
    struct server *server = context;

    if (reply && (reply_is_error(reply, "NOSCRIPT") || reply_is_redirection(reply))) {
        server->servers->on_loss(server->servers->context);
        eval(server, NULL, "EVAL", server->servers->marker.text);
    }
}

/* A replica may be set to take writes. HELLO tells what ROLE would, and needs no ACL right. */
static void on_hello(void *server, const redisReply *reply)
{
    if (strcmp(reply_field(reply, "mode"), "sentinel") == 0)
        reject(server, "it is a Sentinel, so store.sentinel must name its master");
    else if (strcmp(reply_field(reply, "role"), "replica") == 0)
        reject(server, "it is a replica");
}

/* A redirection comes from a node that is giving the key up or has yet to get it, and is well. */
static void on_probed(void *context, const redisReply *reply)
{
    struct server *server = context;

    if (!reply)
        return;
    if (reply->type != REDIS_REPLY_STRING &&
        (reply->type != REDIS_REPLY_ERROR || reply_is_redirection(reply))) {
        server->state = SERVER_UP;
        server->up_since = clock_monotonic();
        server->link.is_urgent = true;
    } else if (reply_is_error(reply, "ERR Error compiling")) {
        reject(server, "it is older than Redis 7.0, or cannot run the scripts of that version");
    } else if (strcasestr(reply->str, "unknown command") ||
               strcasestr(reply->str, "unsupported command")) {
        reject(server, "it runs no Lua scripts (EVAL and EVALSHA), which the store needs");
    } else {
        reject(server, reply->str);
    }
}

static void on_opened(void *context)
{
    struct server *server = context;

    server->loaded_scripts = 0;
    link_command(&server->link, on_hello, server, "HELLO");
    eval(server, on_marker, "EVALSHA", script_digest(server->servers->marker.text).text);
    eval(server, on_probed, "EVAL", script_text(SCRIPT_PROBE));
}

/* Servers and what lies between close idle connections, and that is no outage. */
static void on_failed(void *context, const char *problem)
{
    struct server *server = context;

    if (server->state == SERVER_UP && STAILQ_EMPTY(&server->link.expected) &&
        clock_monotonic() - server->up_since > SERVERS_TICK) {
        server->state = SERVER_NEW;
        timer_start(server->servers->tick, 0);
    } else {
        server_fail(server, problem);
    }
}

static struct server *server_new(struct servers *servers, const struct server_address *address)
{
    struct server *server = xcalloc(1, sizeof *server);

    server->servers = servers;
    server->address = *address;
    server->link = (struct link){
        .setup = &servers->setup, .opened = on_opened, .failed = on_failed, .owner = server};
    LIST_INSERT_HEAD(&servers->all, server, next);
    link_open(&server->link, address);
    return server;
}

static void server_free(struct server *server)
{
    server->state = SERVER_DOWN;
    link_close(&server->link);
    LIST_REMOVE(server, next);
    free(server);
}

struct server *servers_obtain(struct servers *servers, const struct server_address *source,
                              struct text host, long long port)
{
    struct server_address address;
    struct server *server;

    if (!server_address_make(host.length > 0 ? host : text_of(source->host), port, &address))
        return NULL;
    LIST_FOREACH (server, &servers->all, next)
        if (server_address_equal(&server->address, &address))
            break;
    server = server ?: server_new(servers, &address);
    server->last_wanted = clock_monotonic();
    return server;
}

void servers_assign(struct servers *servers, long long first, long long last, struct server *owner)
{
    bool is_takeover = false;

    if (!owner || first < 0 || last >= SLOT_COUNT || owner->slot_count == SLOT_COUNT)
        return;
    for (long long slot = first; slot <= last; slot++) {
        struct server *old = EXCHANGE(servers->owners[slot], owner);

        /* A Cluster's node that is up hands its keys over whole. */
        is_takeover |= old && old != owner && (!servers->is_cluster || old->state != SERVER_UP);
        if (old)
            old->slot_count--;
        owner->slot_count++;
        servers->generation += old != owner;
    }
    if (is_takeover)
        servers->on_loss(servers->context);
}

/* A failed server's link stays until now, so that the replies on their way are not lost. */
static void maintain(struct server *server, nanos now)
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
        link_open(&server->link, &server->address);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct servers *servers = context;

    for (struct server *next, *server = LIST_FIRST(&servers->all); server; server = next) {
        next = LIST_NEXT(server, next);
        maintain(server, clock_monotonic());
    }
    timer_start(servers->tick, SERVERS_TICK);
}

void servers_init(struct servers *servers, struct link_setup setup, void (*on_loss)(void *context),
                  void *context)
{
    servers->setup = setup;
    servers->on_loss = on_loss;
    servers->context = context;
    for (unsigned tag = 0; tag < HASH_TAG_COUNT; tag++)
        servers->tag_slots[tag] = (uint16_t)slot_of(words_printf("%02x", tag).text);
    for (enum script script = 0; script < SCRIPT_COUNT; script++)
        servers->digests[script] = script_digest(script_text(script));
    servers->marker = words_printf("return 1 -- %08x%08x", arc4random(), arc4random());
    servers->generation = 1;
    servers->tick = must(evtimer_new(setup.base, on_tick, servers));
    timer_start(servers->tick, SERVERS_TICK);
}

void servers_clear(struct servers *servers)
{
    memset(servers->owners, 0, sizeof servers->owners);
    for (struct server *next, *server = LIST_FIRST(&servers->all); server; server = next) {
        next = LIST_NEXT(server, next);
        server_free(server);
    }
    event_free(servers->tick);
}

enum server_state servers_state(const struct servers *servers, unsigned slot)
{
    if (servers->owners[slot])
        return servers->owners[slot]->state;
    return servers->failed_at || servers->is_cluster ? SERVER_DOWN : SERVER_NEW;
}

static unsigned count_slots(const struct servers *servers, enum server_state worst)
{
    unsigned count = 0;
    const struct server *server;

    LIST_FOREACH (server, &servers->all, next)
        count += server->state <= worst ? server->slot_count : 0;
    return count;
}

bool servers_own_all(const struct servers *servers)
{
    return count_slots(servers, SERVER_DOWN) == SLOT_COUNT;
}

bool servers_serve_all(const struct servers *servers)
{
    return count_slots(servers, SERVER_UP) == SLOT_COUNT;
}

const char *servers_problem(const struct servers *servers)
{
    if (!servers->failed_at)
        return NULL;
    return !servers_serve_all(servers) || clock_monotonic() - servers->failed_at < PROBLEM_LASTS
               ? servers->problem
               : NULL;
}
