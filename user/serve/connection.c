#include "serve/connection.h"

#include <event2/event.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "serve/pool.h"

/* One read is one client's turn: small enough that others wait about a millisecond at most. */
#define READ_SIZE 32768
/* Replies that one connection may wait for: ample to keep a remote store busy. */
#define MAX_REPLIES 1024
/* Of input after the last request: more than any proxy sends before it reads our refusal. */
#define MAX_DISCARDED (8 << 20)
/* About what a reply that is not ready holds: its question, its timer and its place. */
#define BYTES_PER_WAIT 1024

static bool congested(const struct connection *connection)
{
    const struct replies *replies = &connection->replies;

    return replies->ready.length + replies_waiting_bytes(replies) >=
               connection->protocol->output_limit ||
           replies->count >= MAX_REPLIES;
}

/* A buffer may have twice the room that it uses. */
static size_t footprint(struct connection *connection)
{
    const struct replies *replies = &connection->replies;

    return connection->input.capacity + replies->ready.capacity +
           2 * replies_waiting_bytes(replies) + connection_owed(connection) * BYTES_PER_WAIT +
           connection->protocol->footprint(connection);
}

/* Bytes in and out. */

/* Returns how much of `data` is done with. */
static size_t take_requests(struct connection *connection, char *data, size_t length)
{
    size_t used = 0, taken = 1;

    while (used < length && taken && !connection->finishing && !congested(connection)) {
        taken = connection->protocol->receive(connection, data + used, length - used);
        used += taken;
    }
    if (connection->finishing) {
        connection->discarded += length - used;
        used = length;
    } else if (used) {
        connection->since = connection->pool->now;
    }
    connection->stalled = used < length && taken;
    return used;
}

static void take_stored_requests(struct connection *connection)
{
    struct buffer *input = &connection->input;

    buffer_drop(input, take_requests(connection, input->data, input->length));
}

/* Most reads hold whole requests, which are parsed where they landed and never copied. */
static void take_bytes(struct connection *connection, char *data, size_t length)
{
    if (connection->input.length) {
        buffer_add(&connection->input, data, length);
        take_stored_requests(connection);
        return;
    }
    if (!connection->finishing)
        connection->since = connection->pool->now;

    size_t used = take_requests(connection, data, length);
    buffer_add(&connection->input, data + used, length - used);
}

static bool is_last_output(const struct connection *connection)
{
    return connection->finishing && !connection_owed(connection);
}

/* The last bytes wait for the end of the stream, and share its packet. */
static bool send_output(struct connection *connection)
{
    struct buffer *output = &connection->replies.ready;

    if (!output->length)
        return true;

    ssize_t sent = send(connection->fd, output->data, output->length,
                        MSG_NOSIGNAL | (is_last_output(connection) ? MSG_MORE : 0));
    if (sent < 0)
        return errno == EAGAIN;
    buffer_drop(output, sent);
    connection->unproven = false;
    connection->since = connection->pool->now;
    return true;
}

/*
 * Events are edge-triggered, which spares the kernel a second look at every socket. Whoever leaves
 * one ready disarms it: armed again, it fires again, once other clients have had their turn.
 */
static void arm(struct event *event, bool *armed, bool wanted)
{
    if (*armed == wanted)
        return;
    *armed = wanted;
    if (wanted)
        event_add(event, NULL);
    else
        event_del(event);
}

/*
 * Closing with unread input would send a reset, which can overtake our last reply. So we shut our
 * side and discard what comes until the client closes too, unless it has kept its word to send no
 * more. Returns whether to keep the connection.
 */
static bool linger(struct connection *connection)
{
    if (!connection->shut)
        shutdown(connection->fd, SHUT_WR);
    connection->shut = true;
    return !connection->hung_up && !(connection->concluded && !connection->discarded);
}

/* Sends what is ready and waits for whatever comes next. Returns whether to keep the connection. */
static bool advance(struct connection *connection)
{
    if (!send_output(connection) || connection->discarded > MAX_DISCARDED)
        return false;

    size_t unsent = connection->replies.ready.length;
    if (!unsent && is_last_output(connection) && !linger(connection))
        return false;

    bool room = connection->finishing || !congested(connection);
    arm(connection->readable, &connection->reading,
        room && !connection->stalled && !connection->hung_up);
    /* Stalled requests resume from the write event. */
    arm(connection->writable, &connection->writing, unsent || (room && connection->stalled));
    return pool_account(connection, footprint(connection));
}

static void on_readable(int fd, short what, void *context)
{
    static char bytes[READ_SIZE];
    struct connection *connection = context;
    ssize_t length = recv(fd, bytes, sizeof(bytes), 0);

    if (length < 0 && errno == EAGAIN) {
        arm(connection->readable, &connection->reading, true);
        return;
    }
    if (length == sizeof(bytes) || what & EV_CLOSED) /* more is waiting, if only the end */
        arm(connection->readable, &connection->reading, false);
    pool_read_clock(connection->pool);
    if (length > 0) {
        connection->unproven = true;
        take_bytes(connection, bytes, length);
    } else {
        /* It may have shut only its sending side, and still want its replies. */
        connection->hung_up = connection->finishing = true;
        connection->since = connection->pool->now;
    }
    if (length < 0 || !advance(connection))
        connection_free(connection);
}

static void on_writable(int fd, short what, void *context)
{
    struct connection *connection = context;

    arm(connection->writable, &connection->writing, false);
    pool_read_clock(connection->pool);
    if (connection->stalled)
        take_stored_requests(connection);
    if (!advance(connection))
        connection_free(connection);
}

void connection_wake(struct connection *connection)
{
    pool_read_clock(connection->pool);
    connection->since = connection->pool->now;
    event_active(connection->writable, EV_WRITE, 0);
}

void connection_complete(struct connection *connection, struct reply *reply, struct buffer *bytes)
{
    replies_fill(&connection->replies, reply, bytes);
    connection_wake(connection);
}

void connection_finish(struct connection *connection)
{
    connection->finishing = true;
    connection_wake(connection);
}

/* Life and death. */

void connection_open(struct pool *pool, int fd, const struct protocol *protocol,
                     const struct listener *listener)
{
    struct connection *connection = xcalloc(1, sizeof(*connection) + protocol->session_size);

    connection->pool = pool;
    connection->protocol = protocol;
    connection->listener = listener;
    connection->fd = fd;
    connection->since = pool->now;
    replies_init(&connection->replies);
    connection->readable = must(event_new(pool->base, fd, EV_READ | EV_CLOSED | EV_PERSIST | EV_ET,
                                          on_readable, connection));
    connection->writable =
        must(event_new(pool->base, fd, EV_WRITE | EV_PERSIST | EV_ET, on_writable, connection));
    pool_add(connection);
    if (protocol->open)
        protocol->open(connection);
    /* A connection that brings its only request with it then never has to be watched. */
    on_readable(fd, EV_READ, connection);
}

void connection_free(struct connection *connection)
{
    replies_clear(&connection->replies);
    connection->protocol->close(connection);
    pool_remove(connection);
    event_free(connection->readable);
    event_free(connection->writable);
    close(connection->fd);
    buffer_free(&connection->input);
    free(connection);
}

void connection_wind_up(struct connection *connection)
{
    struct buffer *output = &connection->replies.ready;
    nanos end = connection->pool->end;
    bool holds = replies_hurry(&connection->replies, end);
    /* No MSG_MORE: closing with unread input would discard what it keeps back. */
    ssize_t sent =
        output->length ? send(connection->fd, output->data, output->length, MSG_NOSIGNAL) : 0;
    bool is_gone = sent < 0 && errno != EAGAIN;

    buffer_drop(output, MAX(sent, 0));
    if (is_gone || !(holds || (output->length && clock_monotonic() < end)))
        connection_free(connection);
}

/* How long the client may leave things as they are. */
static nanos patience(const struct connection *connection)
{
    const struct listen_policy *settings = pool_settings(connection->pool);

    if (connection->replies.ready.length || connection->hung_up)
        return settings->timeout;
    if (connection_owed(connection))
        return NEVER; /* it is we who keep the client waiting */
    if (connection->input.length || connection->finishing)
        return settings->timeout;
    if (connection->protocol->stays_open)
        return connection->known ? NEVER : settings->idle_timeout;
    return connection->known ? settings->idle_timeout : settings->timeout;
}

/* A reset that comes together with a client's last bytes raises no event of its own, and libevent
 * does not report it as EV_CLOSED. Sending a reply would show it; without one, this does. */
static bool was_reset(struct connection *connection)
{
    int problem = 0;

    if (EXCHANGE(connection->unproven, false))
        getsockopt(connection->fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem});
    return problem;
}

void connection_tick(struct connection *connection)
{
    const struct protocol *protocol = connection->protocol;

    if (was_reset(connection)) {
        connection_free(connection);
        return;
    }
    if (protocol->tick && !connection->finishing)
        protocol->tick(connection);
    if (connection->pool->now - connection->since < patience(connection))
        return;

    bool mid_request = connection->input.length && !connection->replies.ready.length;
    if (mid_request && !connection->finishing && protocol->timed_out) {
        protocol->timed_out(connection);
        connection_finish(connection);
    } else {
        connection_free(connection);
    }
}
