/*
 * One connection to one server. It never blocks, and it closes itself when a reply is overdue.
 *
 * hiredis parses the replies, but its async API is not used: in Debian 12's 0.14 that reads and
 * writes the socket itself and has no TLS, so rediss:// would be lost.
 */
#pragma once

#include <sys/queue.h>

#include "base/worker.h"
#include "store/redis/credentials.h"
#include "store/redis/reply.h"

/* What all links to one store have in common. */
struct link_setup {
    struct event_base *base;
    struct worker *resolver;
    const struct credentials *credentials;
};

/* `reply` is NULL if the link closed first, and then the server may or may not have acted. */
typedef void link_replied(void *context, const redisReply *reply);

/* The owner sets the first six in a zeroed link. A closed one holds nothing. */
struct link {
    const struct link_setup *setup;
    void (*opened)(void *owner); /* authenticated, and ready for commands */
    void (*failed)(void *owner, const char *problem);
    link_replied *pushed; /* for what comes unasked, or NULL */
    void *owner;
    bool is_sentinel;

    struct server_address address;
    enum {
        LINK_CLOSED,
        LINK_OPENING,
        LINK_OPEN,
    } state;
    bool is_urgent; /* whether requests are waiting, so replies are due within store.timeout */
    struct lookup *lookup;
    struct addrinfo *found, *untried;
    struct bufferevent *events;
    struct event *timeout;
    nanos timeout_at;
    redisReader *reader;
    STAILQ_HEAD(, awaited_reply) expected;
};

/* `opened` or `failed` follows, from the event loop. After `failed` it may still be opening. */
void link_open(struct link *link, const struct server_address *address);

/* Does not call `failed`. */
void link_close(struct link *link);

/* Sends a command in hiredis's format. `replied` may be NULL, and may close the link. */
void link_command(struct link *link, link_replied *replied, void *context, const char *format, ...);

/* The same for one that is already in RESP. */
void link_send(struct link *link, link_replied *replied, void *context, struct text command);
