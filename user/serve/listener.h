/* One listening socket, which accepts clients and opens a connection for each. */
#pragma once

#include "policy/listen.h"
#include "serve/connection.h"

struct listener {
    struct endpoint endpoint;
    int fd;
    bool is_shared; /* with another daemon, so it is not for this one to remove */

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

/* Takes over `fd`, on which another daemon listens too. */
struct listener *listener_adopt(int fd, struct text words);

/* Stops accepting, so that clients wait for the other daemon; or goes on as the only one. */
void listener_share(struct listener *listener, bool is_shared);

/* Its connections get the replies that they are owed, and are then closed. */
void listener_close(struct listener *listener);
