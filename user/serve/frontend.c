#include "serve/frontend.h"

#include <sys/param.h>
#include <sys/resource.h>

#include "base/json.h"
#include "base/worker.h"
#include "serve/migration.h"

/* Nobody else is answered while a daemon that stops delivers its held replies. */
#define MAX_GRACE (5 * SECOND)

/* On a core that both want, decisions then get three quarters, and handshakes the rest. */
#define HANDSHAKE_NICENESS 5

struct frontend {
    struct event_base *base;
    struct worker *handshakes;
    struct pool *pool; /* from the first commit */
    struct listener **listeners;
    size_t count;
    struct error left_out; /* why an optional endpoint has no listener, or empty */
};

/* One listener for each endpoint of the next policy: one that is running already, a new one, or
 * NULL for an optional one that could not be opened. */
struct frontend_change {
    struct listener **listeners;
    size_t count;
    struct error left_out;
};

/* On Linux, each thread has its own. */
static void lower_priority(void *unused)
{
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + HANDSHAKE_NICENESS);
}

int frontend_new(struct event_base *base, struct frontend **out, struct error *err)
{
    AUTO_FREE struct frontend *frontend = xcalloc(1, sizeof(*frontend));

    frontend->base = base;
    TRY(worker_new(base, &frontend->handshakes, err));
    worker_submit(frontend->handshakes, lower_priority, NULL, NULL);
    *out = TAKE(frontend);
    return 0;
}

void frontend_free(struct frontend *frontend)
{
    for (size_t i = 0; i < frontend->count; i++)
        listener_close(frontend->listeners[i]);
    if (frontend->pool) {
        connections_drain(frontend->pool, MIN(pool_settings(frontend->pool)->max_hold, MAX_GRACE));
        pool_free(frontend->pool);
    }
    worker_free(frontend->handshakes);
    free(frontend->listeners);
    free(frontend);
}

static bool stays(const struct listener *listener, const struct listen_policy *next)
{
    for (size_t i = 0; i < next->endpoint_count; i++) {
        if (endpoint_same_address(&listener->endpoint, &next->endpoints[i]))
            return true;
    }
    return false;
}

/* The port is at the same place in both families' addresses. */
static bool same_port(const union socket_address *a, const union socket_address *b)
{
    return a->any.sa_family == b->any.sa_family && a->any.sa_family != AF_UNIX &&
           a->ipv4.sin_port == b->ipv4.sin_port;
}

static int keep_or_open(const struct frontend *frontend, const struct listen_policy *next,
                        const struct endpoint *endpoint, struct listener **listener,
                        struct error *err)
{
    const struct listener *leaving = NULL;

    for (size_t i = 0; i < frontend->count; i++) {
        struct listener *old = frontend->listeners[i];

        if (endpoint_same_address(&old->endpoint, endpoint)) {
            *listener = old;
            return 0;
        }
        if (same_port(&old->endpoint.address, &endpoint->address) && !stays(old, next))
            leaving = old;
    }
    return listener_open(endpoint, leaving, listener, err);
}

void frontend_discard(struct frontend_change *change)
{
    for (size_t i = 0; i < change->count; i++) {
        if (change->listeners[i] && !change->listeners[i]->pool && !change->listeners[i]->is_shared)
            listener_close(change->listeners[i]);
    }
    free(change->listeners);
    free(change);
}
DEFINE_CLEANUP(struct frontend_change *, frontend_discard)

/* Every preset has the dashboard on one port, and a host is not left unprotected for its sake. */
static bool is_optional(const struct endpoint *endpoint)
{
    return endpoint->protocol == LISTEN_ADMIN && endpoint->address.any.sa_family != AF_UNIX &&
           endpoint_is_local(endpoint);
}

int frontend_prepare(const struct frontend *frontend, const struct listen_policy *next,
                     struct frontend_change **out, struct error *err)
{
    CLEANUP(frontend_discard_cleanup) struct frontend_change *change = xcalloc(1, sizeof(*change));

    for (size_t i = 0; i < next->endpoint_count; i++) {
        const struct endpoint *endpoint = &next->endpoints[i];
        struct listener *listener = NULL;

        if (is_optional(endpoint))
            keep_or_open(frontend, next, endpoint, &listener, &change->left_out);
        else
            TRY(keep_or_open(frontend, next, endpoint, &listener, err));
        *APPEND(change->listeners, change->count) = listener;
    }
    *out = TAKE(change);
    return 0;
}

void frontend_commit(struct frontend *frontend, struct engine *engine,
                     struct frontend_change *change)
{
    const struct listen_policy *next = &engine_policy(engine)->listen;

    if (!frontend->pool) {
        frontend->pool = pool_new(frontend->base, engine);
        frontend->pool->handshakes = frontend->handshakes;
    }
    for (size_t i = 0; i < frontend->count; i++) {
        if (!stays(frontend->listeners[i], next)) {
            log_info("no longer listening on %s", frontend->listeners[i]->endpoint.words);
            frontend->listeners[i]->is_shared = false;
            listener_close(frontend->listeners[i]);
        }
    }
    free(TAKE(frontend->listeners));
    frontend->count = 0;
    for (size_t i = 0; i < change->count; i++) {
        const struct endpoint *endpoint = &next->endpoints[i];

        if (!change->listeners[i])
            continue;
        *APPEND(frontend->listeners, frontend->count) = change->listeners[i];
        if (listener_start(change->listeners[i], frontend->pool, endpoint))
            log_info("listening for %s on %s%s", listen_protocol_names[endpoint->protocol],
                     endpoint->words, endpoint->is_tls ? " with TLS" : "");
    }
    frontend->left_out = change->left_out;
    if (*frontend->left_out.text)
        log_warning("%s; running without it until a reload", frontend->left_out.text);
    free(change->listeners);
    free(change);
}

void frontend_status(const struct frontend *frontend, json_t *status)
{
    json_t *listeners = json_array(), *connections = json_object();

    for (size_t i = 0; i < frontend->count; i++) {
        const struct endpoint *endpoint = &frontend->listeners[i]->endpoint;

        json_array_append_new(
            listeners, json_pack("{ss so sb}", "door", listen_protocol_names[endpoint->protocol],
                                 "address", json_of_bytes(endpoint->words, strlen(endpoint->words)),
                                 "tls", endpoint->is_tls));
    }
    json_set_count(connections, "open", pool_count(frontend->pool));
    json_set_count(connections, "capacity", frontend->pool->capacity);
    json_set_count(connections, "evicted", frontend->pool->evicted);
    json_set_count(connections, "failed_handshakes", frontend->pool->failed_handshakes);
    json_set_count(connections, "unauthorized", frontend->pool->unauthorized);
    json_object_set_new(
        connections, "unauthorized_lately",
        json_boolean(frontend->pool->unauthorized > 0 &&
                     clock_monotonic() - frontend->pool->last_unauthorized < MINUTE));
    json_object_set_new(status, "listeners", listeners);
    json_object_set_new(status, "connections", connections);
    if (*frontend->left_out.text)
        json_object_set_new(status, "not_listening", json_printf("%s", frontend->left_out.text));
}

static void pause_listener(struct frontend *frontend, struct listener *listener)
{
    listener_share(listener, true);
    migration_pause(frontend->pool, listener);
}

/* A connection that cannot move could only be refused from now on, while a new one waits. */
void frontend_pause_api(struct frontend *frontend)
{
    for (size_t i = 0; i < frontend->count; i++) {
        if (frontend->listeners[i]->endpoint.protocol != LISTEN_API)
            continue;
        pause_listener(frontend, frontend->listeners[i]);
        migration_close_idle(frontend->pool, frontend->listeners[i]);
    }
}

void frontend_export_listeners(const struct frontend *frontend, struct ipc_message *message)
{
    json_t *list = json_array();

    for (size_t i = 0; i < frontend->count; i++) {
        const struct listener *listener = frontend->listeners[i];

        json_array_append_new(
            list, json_pack("{so so}", "fd", message_add_fd(message, listener->fd), "address",
                            message_add_bytes(message, text_of(listener->endpoint.words))));
    }
    json_object_set_new(message->fields, "listeners", list);
}

bool frontend_announce_close(struct frontend *frontend)
{
    for (size_t i = 0; i < frontend->count; i++)
        listener_share(frontend->listeners[i], true);
    return migration_announce(frontend->pool);
}

void frontend_pause(struct frontend *frontend)
{
    for (size_t i = 0; i < frontend->count; i++)
        pause_listener(frontend, frontend->listeners[i]);
}

void frontend_export_connections(struct frontend *frontend, struct ipc_message *message)
{
    json_t *list = json_array();

    migration_export(frontend->pool, message, list);
    json_object_set_new(message->fields, "connections", list);
}

void frontend_forget_exported(struct frontend *frontend)
{
    migration_forget(frontend->pool);
}

bool frontend_has_connections(const struct frontend *frontend)
{
    return pool_count(frontend->pool) > 0;
}

void frontend_import_listeners(struct frontend *frontend, struct ipc_message *message)
{
    const json_t *item;
    size_t i;

    json_array_foreach (json_object_get(message->fields, "listeners"), i, item)
        *APPEND(frontend->listeners, frontend->count) = listener_adopt(
            message_take_fd(message, item, "fd"), message_bytes_at(message, item, "address"));
}

/* Those that no listener takes are closed with the message. */
void frontend_import_connections(struct frontend *frontend, struct ipc_message *message)
{
    const json_t *item;
    size_t i;

    pool_read_clock(frontend->pool);
    json_array_foreach (json_object_get(message->fields, "connections"), i, item)
        for (size_t j = 0; j < frontend->count; j++)
            if (migration_import(frontend->listeners[j], message, item))
                break;
}

void frontend_resume(struct frontend *frontend)
{
    for (size_t i = 0; i < frontend->count; i++)
        listener_share(frontend->listeners[i], false);
    migration_resume(frontend->pool);
}
