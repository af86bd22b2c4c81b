#include "serve/connection.h"

#include <event2/event.h>
#include <sys/socket.h>

#include "base/compiler.h"
#include "base/memory.h"
#include "serve/tls.h"

/* One read is one client's turn: small enough that others wait about a millisecond at most. */
#define READ_SIZE 32768
/* Of input after the last request: more than any proxy sends before it reads our refusal. */
#define MAX_DISCARDED (8 << 20)
/* About what a reply that is not ready holds: its pending decision, its timer and its slot. */
#define BYTES_PER_WAIT 1024
/* How far to look for a connection to evict that is not waiting for a reply. */
#define EVICTION_SEARCH 16
/* In the pool, for the 15 KiB of an idle session. */
#define TLS_WEIGHT 3

void connection_free(struct connection *connection)
{
    replies_clear(&connection->replies);
    connection->protocol->close(connection);
    pool_remove(connection->pool, &connection->entry);
    event_free(connection->readable);
    event_free(connection->writable);
    close(connection->fd);
    if (connection->tls)
        tls_free(connection->tls);
    buffer_free(&connection->input);
    free(connection);
}

/* Eviction. */

/* A buffer may have twice the room that it uses. */
static size_t footprint(struct connection *connection)
{
    const struct replies *replies = &connection->replies;

    return connection->input.capacity + replies->ready.capacity +
           2 * replies_waiting_bytes(replies) +
           connection_pending_replies(connection) * BYTES_PER_WAIT +
           connection->protocol->footprint(connection) +
           (connection->tls ? tls_footprint(connection->tls) : 0);
}

static void evict(struct connection *victim, const char *reason)
{
    struct pool *pool = victim->pool;

    pool->evicted++;
    if (log_throttle_pass(&pool->eviction_log, pool->now, MINUTE))
        log_warning("with %zu connections open, %s", pool_count(pool), reason);
    connection_free(victim);
}

/* May close any connection, this one included. */
static void account_memory(struct connection *connection)
{
    struct pool *pool = connection->pool;

    pool_set_footprint(pool, &connection->entry, footprint(connection));
    for (struct pool_entry *victim; (victim = pool_memory_victim(pool));) {
        bool is_self = victim == &connection->entry;

        evict((struct connection *)victim, "unfinished requests and unread replies fill their "
                                           "memory: closing the connections that hold most");
        if (is_self)
            return;
    }
}

bool connections_evict_one(struct pool *pool)
{
    struct connection *victim = (struct connection *)pool_descriptor_victim(pool);

    if (!victim)
        return false;
    for (int i = 0; i < EVICTION_SEARCH && connection_pending_replies(victim); i++) {
        pool_touch(pool, &victim->entry, victim->entry.is_authorized);
        victim = (struct connection *)pool_descriptor_victim(pool);
    }
    evict(victim, "there is no room for more: closing the longest idle (the limit on open files, "
                  "`ulimit -n` or LimitNOFILE, sets the room)");
    return true;
}

/* Reading and writing. */

/* Returns how much of `data` is done with. */
static size_t take_requests(struct connection *connection, char *data, size_t length)
{
    size_t used = 0, taken = 1;

    while (used < length && taken && connection_can_receive(connection)) {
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
static inline void take_bytes(struct connection *connection, char *data, size_t length)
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

static void take_decrypted(struct connection *connection)
{
    static char plain[READ_SIZE];
    int length;

    while ((length = tls_decrypt(connection->tls, plain, sizeof(plain))) > 0)
        take_bytes(connection, plain, length);
    if (length < 0)
        connection->finishing = true;
}

NEVER_INLINE void take_encrypted(struct connection *connection, const char *data, size_t length)
{
    struct tls *tls = connection->tls;

    if (connection->finishing) {
        connection->discarded += length;
        return;
    }
    buffer_add(&tls->input, data, length);
    if (tls_is_open(tls))
        take_decrypted(connection);
    else
        tls_step(tls, connection->pool->handshakes);
}

static bool is_last_output(const struct connection *connection)
{
    return connection->finishing && !connection_pending_replies(connection);
}

/* The last bytes wait for the end of the stream, and share its packet. */
static inline bool send_bytes(struct connection *connection, struct buffer *output, bool is_last)
{
    if (!output->length)
        return true;

    ssize_t sent =
        send(connection->fd, output->data, output->length, MSG_NOSIGNAL | (is_last ? MSG_MORE : 0));
    if (sent < 0)
        return errno == EAGAIN;
    buffer_drop(output, sent);
    connection->may_be_reset = false;
    connection->since = connection->pool->now;
    return true;
}

NEVER_INLINE bool send_encrypted(struct connection *connection)
{
    struct tls *tls = connection->tls;
    struct buffer *plain = &connection->replies.ready;

    if (tls->is_busy)
        return true;
    do {
        if (tls_is_open(tls) && !tls->output.length)
            tls_encrypt(tls, plain, is_last_output(connection));
        if (!send_bytes(connection, &tls->output, false))
            return false;
    } while (tls_is_open(tls) && !tls->output.length &&
             (plain->length || is_last_output(connection)));
    return true;
}

/* False if the client has gone. */
static inline bool send_output(struct connection *connection, bool is_last)
{
    return connection->tls ? send_encrypted(connection)
                           : send_bytes(connection, &connection->replies.ready, is_last);
}

/* Whether there is output that waits only for the client to read. */
static bool has_unsent(const struct connection *connection)
{
    const struct tls *tls = connection->tls;

    return tls ? !tls->is_busy && tls->output.length : connection->replies.ready.length;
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
    return !connection->hung_up && !(connection->sent_last && !connection->discarded);
}

/* Sends what is ready and waits for whatever comes next. It may free the connection. */
static void advance(struct connection *connection)
{
    bool has_failed = !send_output(connection, is_last_output(connection)) ||
                      connection->discarded > MAX_DISCARDED;
    bool unsent = has_unsent(connection);

    if (has_failed || (!unsent && is_last_output(connection) && !linger(connection))) {
        connection_free(connection);
        return;
    }

    bool room =
        connection->finishing || (connection_can_receive(connection) && !connection->paused &&
                                  !(connection->tls && connection->tls->is_busy));
    arm(connection->readable, &connection->reading,
        room && !connection->stalled && !connection->hung_up);
    /* Stalled requests resume from the write event. */
    arm(connection->writable, &connection->writing, unsent || (room && connection->stalled));
    account_memory(connection);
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
        connection->may_be_reset = true;
        if (connection->tls)
            take_encrypted(connection, bytes, length);
        else
            take_bytes(connection, bytes, length);
    } else {
        /* It may have shut only its sending side, and still want its replies. */
        connection->hung_up = connection->finishing = true;
        connection->since = connection->pool->now;
    }
    if (length < 0)
        connection_free(connection);
    else
        advance(connection);
}

static void on_writable(int fd, short what, void *context)
{
    struct connection *connection = context;

    arm(connection->writable, &connection->writing, false);
    pool_read_clock(connection->pool);
    if (connection->stalled && !connection->paused)
        take_stored_requests(connection);
    advance(connection);
}

static void on_handshake_step(void *context)
{
    static struct log_throttle throttle;
    struct connection *connection = context;
    const char *failure = connection->tls->failure;

    pool_read_clock(connection->pool);
    if (failure) {
        connection->pool->failed_handshakes++;
        if (log_throttle_pass(&throttle, connection->pool->now, MINUTE))
            log_warning("a TLS handshake failed: %s", failure);
        connection->finishing = true;
    } else if (tls_is_open(connection->tls)) {
        take_decrypted(connection);
    }
    advance(connection);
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

void connection_pause(struct connection *connection)
{
    connection->paused = true;
    arm(connection->readable, &connection->reading, false);
}

/* Timeouts, opening and closing. */

/* How long the client may leave things as they are. */
static nanos timeout_of(const struct connection *connection)
{
    const struct listen_policy *settings = pool_settings(connection->pool);

    if (has_unsent(connection) || connection->hung_up ||
        (connection->tls && tls_is_in_handshake(connection->tls)))
        return settings->timeout;
    if (connection_pending_replies(connection) || connection->paused)
        return NEVER; /* it is we who keep the client waiting */
    if (connection->input.length || connection->finishing)
        return settings->timeout;
    if (connection->protocol->stays_open)
        return connection->entry.is_authorized ? NEVER : settings->idle_timeout;
    return connection->entry.is_authorized ? settings->idle_timeout : settings->timeout;
}

/* A reset that comes together with a client's last bytes raises no event of its own, and libevent
 * does not report it as EV_CLOSED. Sending a reply would show it; without one, this does. */
static bool was_reset(struct connection *connection)
{
    int problem = 0;

    if (EXCHANGE(connection->may_be_reset, false))
        getsockopt(connection->fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem});
    return problem;
}

static void check_timeout(struct connection *connection, const void *unused)
{
    const struct protocol *protocol = connection->protocol;

    if (was_reset(connection)) {
        connection_free(connection);
        return;
    }
    if (protocol->tick && !connection->finishing)
        protocol->tick(connection);
    if (connection->pool->now - connection->since < timeout_of(connection))
        return;

    bool mid_request = connection->input.length && !has_unsent(connection);
    if (mid_request && !connection->finishing && protocol->timed_out) {
        protocol->timed_out(connection);
        connection_finish(connection);
    } else {
        connection_free(connection);
    }
}

void connections_visit(struct pool *pool, void (*visit)(struct connection *, const void *),
                       const void *context)
{
    for (size_t i = 0; i < COUNT_OF(pool->by_age); i++) {
        for (struct pool_entry *next = TAILQ_FIRST(&pool->by_age[i]); next;)
            visit((struct connection *)EXCHANGE(next, TAILQ_NEXT(next, by_age)), context);
    }
}

/* One sweep a second costs less than a timer that every request moves. */
static void on_tick(int fd, short what, void *context)
{
    struct pool *pool = context;

    pool_read_clock(pool);
    connections_visit(pool, check_timeout, NULL);
    if (pool_count(pool) == 0)
        event_del(pool->ticker);
}

struct connection *connection_new(struct pool *pool, int fd, const struct protocol *protocol,
                                  const struct listener *listener, bool is_tls)
{
    struct connection *connection = xcalloc(1, sizeof(*connection) + protocol->session_size);
    size_t weight = 1 + protocol->extra_weight;

    if (is_tls) {
        connection->tls = tls_new(listen_tls_session(&pool_settings(pool)->tls, protocol->alpn),
                                  on_handshake_step, connection);
        weight += TLS_WEIGHT;
    }
    connection->pool = pool;
    connection->protocol = protocol;
    connection->listener = listener;
    connection->fd = fd;
    connection->since = pool->now;
    replies_init(&connection->replies, protocol->any_order);
    connection->readable = must(event_new(pool->base, fd, EV_READ | EV_CLOSED | EV_PERSIST | EV_ET,
                                          on_readable, connection));
    connection->writable =
        must(event_new(pool->base, fd, EV_WRITE | EV_PERSIST | EV_ET, on_writable, connection));
    while (!pool_has_room(pool, weight) && connections_evict_one(pool))
        continue;
    pool_add(pool, &connection->entry, weight);
    if (!pool->ticker)
        pool->ticker = must(event_new(pool->base, -1, EV_PERSIST, on_tick, pool));
    if (!evtimer_pending(pool->ticker, NULL))
        event_add(pool->ticker, &(struct timeval){.tv_sec = 1});
    if (protocol->open)
        protocol->open(connection);
    return connection;
}

void connection_open(struct pool *pool, int fd, const struct protocol *protocol,
                     const struct listener *listener)
{
    /* A connection that brings its only request with it then never has to be watched. */
    on_readable(fd, EV_READ, connection_new(pool, fd, protocol, listener, false));
}

void connection_open_tls(struct pool *pool, int fd, const struct protocol *protocol,
                         const struct listener *listener)
{
    on_readable(fd, EV_READ, connection_new(pool, fd, protocol, listener, true));
}

static void finish_if_from(struct connection *connection, const void *listener)
{
    if (connection->listener != listener)
        return;
    connection->listener = NULL;
    if (connection->protocol->listener_closed && !connection->finishing)
        connection->protocol->listener_closed(connection);
    connection_finish(connection);
}

void connections_finish_from(struct pool *pool, const struct listener *listener)
{
    connections_visit(pool, finish_if_from, listener);
}

/* Sends what is ready, and closes unless more will be by the deadline. */
static void drain(struct connection *connection, const void *deadline)
{
    nanos end = *(const nanos *)deadline;
    bool holds = replies_drain(&connection->replies, end);
    /* No MSG_MORE: closing with unread input would discard what it keeps back. */
    bool is_gone = !send_output(connection, false);

    if (is_gone || !(holds || (has_unsent(connection) && clock_monotonic() < end)))
        connection_free(connection);
}

void connections_drain(struct pool *pool, nanos grace)
{
    nanos deadline = clock_monotonic() + grace;

    for (connections_visit(pool, drain, &deadline); pool_count(pool);
         connections_visit(pool, drain, &deadline))
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
}
