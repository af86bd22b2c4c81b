/* One listening socket, which accepts clients and opens a connection for each. */
#pragma once

#include "policy/listen.h"
#include "serve/connection.h"

struct listener {
    struct endpoint endpoint;
    int fd;

    /* Once started. */
    struct pool *pool;
    const struct protocol *protocol;
    uint64_t client_ca; /* that its clients have been checked against, or 0 */
    struct event *acceptable, *resume;
};

/*
 * Binds and listens, on any thread; clients queue until it is started. `leaving` is NULL, or a
 * listener on the same port that this one will replace: 127.0.0.1:P can become 0.0.0.0:P.
 */
int listener_open(const struct endpoint *endpoint, const struct listener *leaving,
                  struct listener **listener, struct error *err);

/* Starts to accept. If it has already, it closes the connections that `endpoint` or the pool's
 * settings no longer fit. Returns whether anything has changed. */
bool listener_start(struct listener *listener, struct pool *pool, const struct endpoint *endpoint);

/* Its connections get the replies that they are owed, and are then closed. */
void listener_close(struct listener *listener);
