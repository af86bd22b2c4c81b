#include "serve/migration.h"

struct shipment {
    struct ipc_message *message;
    json_t *list;
};

static bool can_move(struct connection *connection)
{
    return !connection->tls && !connection->closing && connection->protocol->can_move &&
           connection->protocol->can_move(connection);
}

static void announce(struct connection *connection, const void *is_waited_for)
{
    if (connection->finishing || connection->paused || can_move(connection))
        return;
    *(bool *)is_waited_for = true;
    if (!EXCHANGE(connection->closing, true) && connection->protocol->announce_close)
        connection->protocol->announce_close(connection);
}

bool migration_announce(struct pool *pool)
{
    bool is_waited_for = false;

    connections_visit(pool, announce, &is_waited_for);
    return is_waited_for;
}

static void pause_if_from(struct connection *connection, const void *listener)
{
    if (connection->listener != listener)
        return;
    announce(connection, &(bool){false});
    if (!connection->finishing && !connection->closing)
        connection_pause(connection);
}

void migration_pause(struct pool *pool, const struct listener *listener)
{
    connections_visit(pool, pause_if_from, listener);
}

static void close_if_idle(struct connection *connection, const void *listener)
{
    if (connection->listener == listener && connection->closing &&
        connection->entry.is_authorized && !connection->input.length)
        connection_finish(connection);
}

void migration_close_idle(struct pool *pool, const struct listener *listener)
{
    connections_visit(pool, close_if_idle, listener);
}

static void resume(struct connection *connection, const void *unused)
{
    if (EXCHANGE(connection->paused, false))
        connection_wake(connection);
}

void migration_resume(struct pool *pool)
{
    connections_visit(pool, resume, NULL);
}

static bool is_ready(const struct connection *connection)
{
    return connection->paused && !connection->finishing && !connection_pending_replies(connection);
}

static void add_buffer(struct ipc_message *message, json_t *item, const char *key,
                       const struct buffer *buffer)
{
    if (buffer->length)
        json_object_set_new(
            item, key, message_add_bytes(message, (struct text){buffer->data, buffer->length}));
}

static void export_if_ready(struct connection *connection, const void *context)
{
    const struct shipment *shipment = context;
    struct ipc_message *message = shipment->message;

    if (!is_ready(connection))
        return;

    const struct endpoint *endpoint = &connection->listener->endpoint;
    json_t *item = json_pack("{so so ss sb}", "fd", message_add_fd(message, connection->fd),
                             "listener", message_add_bytes(message, text_of(endpoint->words)),
                             "protocol", listen_protocol_names[endpoint->protocol], "authorized",
                             connection->entry.is_authorized);
    add_buffer(message, item, "input", &connection->input);
    add_buffer(message, item, "output", &connection->replies.ready);
    if (connection->protocol->save)
        json_object_set_new(item, "session", connection->protocol->save(connection, message));
    json_array_append_new(shipment->list, item);
}

void migration_export(struct pool *pool, struct ipc_message *message, json_t *list)
{
    connections_visit(pool, export_if_ready, &(struct shipment){message, list});
}

static void forget_if_ready(struct connection *connection, const void *unused)
{
    if (is_ready(connection))
        connection_free(connection);
}

void migration_forget(struct pool *pool)
{
    connections_visit(pool, forget_if_ready, NULL);
}

bool migration_import(const struct listener *listener, struct ipc_message *message,
                      const json_t *item)
{
    const struct endpoint *endpoint = &listener->endpoint;
    struct text input = message_bytes_at(message, item, "input");
    struct text output = message_bytes_at(message, item, "output");

    if (endpoint->is_tls || !listener->protocol->can_move ||
        !text_equal(message_bytes_at(message, item, "listener"), text_of(endpoint->words)) ||
        strcmp(json_text_at(item, "protocol"), listen_protocol_names[endpoint->protocol]) != 0)
        return false;

    int fd = message_take_fd(message, item, "fd");
    if (fd < 0)
        return false;

    struct connection *connection =
        connection_new(listener->pool, fd, listener->protocol, listener, false);
    if (json_flag_at(item, "authorized"))
        connection_authorized(connection);
    if (listener->protocol->restore)
        listener->protocol->restore(connection, message, json_object_get(item, "session"));
    buffer_add(&connection->input, input.data, input.length);
    buffer_add(connection_output(connection), output.data, output.length);
    connection->stalled = input.length > 0;
    connection_wake(connection);
    return true;
}
