/*
 * One client connection, of any protocol. The protocol parses requests and writes replies; this
 * module does the I/O, backpressure, timeouts and eviction. Nothing that a protocol calls frees the
 * connection under it.
 */
#pragma once

#include <stdalign.h>

#include "base/message.h"
#include "serve/pool.h"
#include "serve/replies.h"

struct connection;
struct listener;

/* Replies that one connection may wait for: ample to keep a remote store busy. */
enum { MAX_PENDING_REPLIES = 1024 };

struct protocol {
    size_t session_size; /* zeroed bytes at connection->session */
    size_t output_limit; /* no more requests are taken while this much is unsent */
    size_t extra_weight; /* in the pool, for what even an idle connection costs */
    bool stays_open;     /* its clients expect an idle connection to last */
    bool any_order;      /* a reply names its request, so it need not wait for earlier ones */
    const char *alpn;    /* its name in TLS, or NULL */
    const void *context; /* such as its routes */

    /*
     * Takes requests from the front of `data`, which it may overwrite, and returns their length.
     * It takes a second one only while connection_can_receive. Returns 0 if the first is
     * incomplete: the same bytes come again, maybe moved, with more behind them. The protocol
     * bounds how long that goes on.
     */
    size_t (*receive)(struct connection *connection, char *data, size_t length);
    /* The memory that the session holds for unfinished requests. */
    size_t (*footprint)(struct connection *connection);
    void (*close)(struct connection *connection);

    /* The rest are optional. */
    void (*open)(struct connection *connection);
    void (*tick)(struct connection *connection); /* about once a second */
    /* Tells a client that stopped in mid-request why it is being closed. */
    void (*timed_out)(struct connection *connection);
    /* Tells a client that its listener is closing. */
    void (*listener_closed)(struct connection *connection);

    /* For a restart: see migration.h. Whether another daemon could go on from the input that
     * `receive` has not taken, and from what `save` gives its `restore`. */
    bool (*can_move)(struct connection *connection);
    json_t *(*save)(struct connection *connection, struct ipc_message *message);
    void (*restore)(struct connection *connection, const struct ipc_message *message,
                    const json_t *saved);
    /* Tells a client that `closing` has been set, if that need not wait for its next request. */
    void (*announce_close)(struct connection *connection);
    /* For one that holds replies (decide.h): the daemon stops `wait` before this one's turn. */
    void (*give_up)(struct buffer *out, nanos wait, uint64_t style);
};

struct connection {
    struct pool_entry entry; /* first, so that an entry leads to its connection */
    struct pool *pool;
    const struct protocol *protocol;
    const struct listener *listener; /* NULL once that has closed */
    int fd;
    struct tls *tls; /* or NULL */
    struct event *readable, *writable;

    struct buffer input;
    struct replies replies;
    size_t deferred;  /* the protocol's: replies that it owes, and will write in any order */
    size_t discarded; /* input that came while finishing */

    nanos since;       /* when the client last did what we were waiting for */
    bool reading;      /* `readable` is armed */
    bool writing;      /* `writable` is armed */
    bool stalled;      /* `input` may hold whole requests, left for lack of room */
    bool finishing;    /* no more requests are taken */
    bool paused;       /* for a move to another daemon */
    bool closing;      /* the protocol is to finish it where that fails no request */
    bool sent_last;    /* the client has said that it will send no more */
    bool hung_up;      /* the client can send no more */
    bool may_be_reset; /* read from, and not written to since: see `was_reset` */
    bool shut;         /* we will send no more */

    alignas(max_align_t) char session[];
};

/* For a protocol. */

/* Where to write the next reply. Valid until the next call of a function here. */
static inline struct buffer *connection_output(struct connection *connection)
{
    return replies_next(&connection->replies);
}

/* How many replies the client is waiting for that are not ready to be sent. */
static inline size_t connection_pending_replies(const struct connection *connection)
{
    return connection->replies.count + connection->deferred;
}

/* Whether to take another request: not once finishing, nor while too many replies are unsent. */
static inline bool connection_can_receive(const struct connection *connection)
{
    const struct replies *replies = &connection->replies;

    return !connection->finishing && replies->count < MAX_PENDING_REPLIES &&
           replies->ready.length + replies_waiting_bytes(replies) <
               connection->protocol->output_limit;
}

/* The client has just made an authorized request, which makes it the last to be evicted. */
static inline void connection_authorized(struct connection *connection)
{
    pool_touch(connection->pool, &connection->entry, true);
}

/* A `can_move` for a protocol that leaves its input as it came. */
static inline bool connection_always_moves(struct connection *connection)
{
    return true;
}

/* Fills a slot from replies_reserve with `bytes`, which it empties, and sends soon. */
void connection_complete(struct connection *connection, struct reply *reply, struct buffer *bytes);

/* Sends soon what was written outside `receive`. */
void connection_wake(struct connection *connection);

/* Takes no more requests, and closes once the replies so far have been delivered. */
void connection_finish(struct connection *connection);

/* The same from within `receive`, for a client that has called this request its last. */
static inline void connection_finish_after_last(struct connection *connection)
{
    connection->finishing = connection->sent_last = true;
}

/* For listeners and the frontend. */

/* Takes over `fd`, a non-blocking socket, and serves what has already arrived on it. */
void connection_open(struct pool *pool, int fd, const struct protocol *protocol,
                     const struct listener *listener);
void connection_open_tls(struct pool *pool, int fd, const struct protocol *protocol,
                         const struct listener *listener);

/* Like those, but it does nothing until it is woken. */
struct connection *connection_new(struct pool *pool, int fd, const struct protocol *protocol,
                                  const struct listener *listener, bool is_tls);

/* Closes at once, and cancels what is pending. */
void connection_free(struct connection *connection);

/* Reads no more, and takes no more requests. To undo that, clear `paused` and wake it. */
void connection_pause(struct connection *connection);

/* `visit` may free the connection that it is given. */
void connections_visit(struct pool *pool, void (*visit)(struct connection *, const void *),
                       const void *context);

/* Closes the connection that will be missed least. False if there is none. */
bool connections_evict_one(struct pool *pool);

/* Finishes the connections that came through a listener that is closing. */
void connections_finish_from(struct pool *pool, const struct listener *listener);

/* After the event loop has ended: sends the replies that become ready within `grace`, for which it
 * may block, and closes every connection. */
void connections_drain(struct pool *pool, nanos grace);
