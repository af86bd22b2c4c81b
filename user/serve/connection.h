/*
 * One client of a door. A protocol parses requests and writes replies; this module reads,
 * writes, keeps replies in the order of their requests, and stops reading from a client that does
 * not take them. Nothing that a protocol calls frees the connection under it.
 */
#pragma once

#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "serve/buffer.h"

struct connection;
struct listener;
struct pool;

struct protocol {
    size_t session_size; /* zeroed bytes at connection->session */
    size_t output_limit; /* no more requests are taken while this much is unsent */
    bool stays_open;     /* its clients expect an idle connection to last */
    const void *context;

    /*
     * Takes one request from the front of `data`, which it may overwrite, and returns its length.
     * Returns 0 if it is incomplete: the same bytes come again, maybe moved, with more behind
     * them. The protocol bounds how long that goes on.
     */
    size_t (*receive)(struct connection *connection, char *data, size_t length);

    /* The rest are optional. */
    void (*open)(struct connection *connection);
    void (*tick)(struct connection *connection); /* about once a second */
    /* Tells a client that stopped in mid-request why it is being closed. */
    void (*timed_out)(struct connection *connection);
    void (*close)(struct connection *connection);
};

/* The place of a reply that is not ready, or that stands behind one. */
struct reply {
    STAILQ_ENTRY(reply) link;
    struct buffer bytes;
    /* Set until the reply is ready; called if the client goes first. */
    void (*cancel)(void *context);
    void *context;
};

struct connection {
    struct pool *pool;
    const struct protocol *protocol;
    int fd;
    struct event *readable, *writable;

    struct buffer input;
    struct buffer output;
    STAILQ_HEAD(, reply) replies; /* the first, if any, is not ready */
    struct reply *last_reply;
    size_t reply_count;
    size_t queued;        /* bytes in `replies`, the last excepted */
    size_t session_bytes; /* the protocol's: what it holds for unfinished requests */
    size_t discarded;     /* input that came while finishing */

    nanos since;    /* when the client last did what we were waiting for */
    bool reading;   /* `readable` is armed */
    bool writing;   /* `writable` is armed */
    bool stalled;   /* `input` may hold whole requests, left for lack of room */
    bool finishing; /* no more requests are taken */
    bool hung_up;   /* the client will send no more */
    bool shut;      /* we will send no more */

    /* The pool's. */
    TAILQ_ENTRY(connection) link;
    const struct listener *listener;
    bool known; /* has made a request that it was entitled to */
    size_t footprint;

    alignas(max_align_t) char session[];
};

/* Takes over `fd`, a non-blocking socket. */
void connection_open(struct pool *pool, int fd, const struct protocol *protocol,
                     const struct listener *listener);

/* Closes at once, and cancels what is pending. Not for a protocol to call. */
void connection_free(struct connection *connection);

/* Closes it if the client has kept us waiting for too long. Not for a protocol to call. */
void connection_tick(struct connection *connection);

/* Where to write the next reply. Valid until the next call of a function here. */
struct buffer *connection_output(struct connection *connection);

/* Keeps the next place for a reply that comes later. */
struct reply *connection_reserve(struct connection *connection, void (*cancel)(void *),
                                 void *context);
/* Fills the place with `bytes`, which it empties. */
void connection_complete(struct connection *connection, struct reply *reply, struct buffer *bytes);

/* Sends soon what was written outside `receive`. */
void connection_wake(struct connection *connection);

/* Takes no more requests, and closes once the replies so far have been delivered. */
void connection_finish(struct connection *connection);
