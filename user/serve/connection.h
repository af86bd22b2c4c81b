/*
 * One client of a door. A protocol parses requests and writes replies; this module reads, writes,
 * and stops reading from a client that does not take its replies. Nothing that a protocol calls
 * frees the connection under it.
 */
#pragma once

#include <stdalign.h>

#include "base/clock.h"
#include "serve/replies.h"

struct connection;
struct listener;
struct pool;

struct protocol {
    size_t session_size; /* zeroed bytes at connection->session */
    size_t output_limit; /* no more requests are taken while this much is unsent */
    size_t extra_places; /* in the pool, for what even an idle connection costs */
    bool stays_open;     /* its clients expect an idle connection to last */
    const void *context;

    /*
     * Takes one request from the front of `data`, which it may overwrite, and returns its length.
     * Returns 0 if it is incomplete: the same bytes come again, maybe moved, with more behind
     * them. The protocol bounds how long that goes on.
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
    /* Tells a client that its door is going away. */
    void (*dismissed)(struct connection *connection);
};

struct connection {
    struct pool *pool;
    const struct protocol *protocol;
    int fd;
    struct event *readable, *writable;

    struct buffer input;
    struct replies replies;
    size_t deferred;  /* the protocol's: replies that it owes, and will write in any order */
    size_t discarded; /* input that came while finishing */

    nanos since;    /* when the client last did what we were waiting for */
    bool reading;   /* `readable` is armed */
    bool writing;   /* `writable` is armed */
    bool stalled;   /* `input` may hold whole requests, left for lack of room */
    bool finishing; /* no more requests are taken */
    bool concluded; /* the client has said that it will send no more */
    bool hung_up;   /* the client can send no more */
    bool unproven;  /* read from, and not written to since: see `was_reset` */
    bool shut;      /* we will send no more */

    /* The pool's. */
    bool known; /* has made a request that it was entitled to */
    size_t footprint;
    const struct listener *listener;
    TAILQ_ENTRY(connection) by_age, by_size;

    alignas(max_align_t) char session[];
};

/* For a protocol. */

/* Where to write the next reply. Valid until the next call of a function here. */
static inline struct buffer *connection_output(struct connection *connection)
{
    return replies_next(&connection->replies);
}

/* Fills a place from replies_reserve with `bytes`, which it empties, and sends soon. */
void connection_complete(struct connection *connection, struct reply *reply, struct buffer *bytes);

/* Sends soon what was written outside `receive`. */
void connection_wake(struct connection *connection);

/* Takes no more requests, and closes once the replies so far have been delivered. */
void connection_finish(struct connection *connection);

/* The same from within `receive`, for a client that has called this request its last. */
static inline void connection_conclude(struct connection *connection)
{
    connection->finishing = connection->concluded = true;
}

/* For listeners and the pool. */

/* Takes over `fd`, a non-blocking socket, and serves what has already arrived on it. */
void connection_open(struct pool *pool, int fd, const struct protocol *protocol,
                     const struct listener *listener);

/* Closes at once, and cancels what is pending. */
void connection_free(struct connection *connection);

/* With no event loop: sends what can be answered, and closes unless more can be by `pool->end`. */
void connection_wind_up(struct connection *connection);

/* Closes it if the client has kept us waiting for too long. */
void connection_tick(struct connection *connection);

/* How many replies the client is waiting for that are not ready to be sent. */
static inline size_t connection_owed(const struct connection *connection)
{
    return connection->replies.count + connection->deferred;
}
