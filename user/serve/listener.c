#include "serve/listener.h"
#include "base/timer.h"

#include <event2/event.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

#include "serve/protocols.h"

/* Then those already in have a turn, which with thousands of them is long: so not too few. */
#define ACCEPTS_PER_TURN 128
/* The kernel would take megabytes for each client that does not read, outside the pool's budget. */
#define MAX_UNSENT_IN_KERNEL (32 << 10)
#define PAUSE (100 * MILLISECOND)
#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

#define AS_ENTRY(symbol, key) &key##_protocol,
static const struct protocol *const protocols[LISTEN_PROTOCOLS] = {PROTOCOL_TABLE(AS_ENTRY)};

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

static int bind_and_listen(int fd, const struct endpoint *endpoint, struct error *err)
{
    const struct sockaddr *address = &endpoint->address.any;
    socklen_t length =
        address->sa_family == AF_UNIX ? sizeof(struct sockaddr_un) : sizeof(struct sockaddr_in6);

    if (bind(fd, address, length) < 0 || listen(fd, SOMAXCONN) < 0)
        return fail_errno(err, "listen.%s: cannot listen on %s",
                          listen_protocol_names[endpoint->protocol], endpoint->words);
    return 0;
}

/* A socket file that a crashed daemon left: nobody answers on it. */
static bool is_stale(const struct sockaddr_un *address)
{
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    struct stat status;

    return lstat(address->sun_path, &status) == 0 && S_ISSOCK(status.st_mode) &&
           connect(probe, (const struct sockaddr *)address, sizeof(*address)) < 0 &&
           errno == ECONNREFUSED;
}

/* Open to every local user, as loopback is: the directory's mode says who gets that far. */
static int listen_locally(int fd, const struct endpoint *endpoint, struct error *err)
{
    const struct sockaddr_un *address = &endpoint->address.local;

    if (is_stale(address))
        unlink(address->sun_path);
    TRY(bind_and_listen(fd, endpoint, err));
    if (chmod(address->sun_path, 0666) < 0)
        return fail_errno(err, "cannot set the mode of %s", address->sun_path);
    return 0;
}

/* For a moment only, so that a second daemon on the port is still refused. */
static void share_port(int fd, const struct listener *leaving, bool share)
{
    if (leaving) {
        set_option(fd, SOL_SOCKET, SO_REUSEPORT, share);
        set_option(leaving->fd, SOL_SOCKET, SO_REUSEPORT, share);
    }
}

static int listen_on_tcp(int fd, const struct endpoint *endpoint, const struct listener *leaving,
                         struct error *err)
{
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
    if (endpoint->address.any.sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, true);
    /* Connections inherit these. Keep-alive finds the dead among those that may idle for ever. */
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, true);
    set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MAX_UNSENT_IN_KERNEL);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, true);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 300);
    /* Loopback has no congestion to model, and Reno, which every kernel has, does least per ACK. */
    if (endpoint_is_local(endpoint))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));

    share_port(fd, leaving, true);
    int result = bind_and_listen(fd, endpoint, err);
    share_port(fd, leaving, false);
    return result;
}

int listener_open(const struct endpoint *endpoint, const struct listener *leaving,
                  struct listener **listener, struct error *err)
{
    int family = endpoint->address.any.sa_family;
    AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCKET_FLAGS, 0);

    if (fd < 0)
        return fail_errno(err, "cannot make a socket for %s", endpoint->words);
    TRY(family == AF_UNIX ? listen_locally(fd, endpoint, err)
                          : listen_on_tcp(fd, endpoint, leaving, err));
    *listener = xcalloc(1, sizeof(**listener));
    (*listener)->endpoint = *endpoint;
    (*listener)->fd = TAKE_FD(fd);
    return 0;
}

struct listener *listener_adopt(int fd, struct text words)
{
    struct listener *listener = xcalloc(1, sizeof(*listener));
    struct endpoint *endpoint = &listener->endpoint;

    listener->fd = fd;
    listener->is_shared = true;
    getsockname(fd, &endpoint->address.any, &(socklen_t){sizeof(endpoint->address)});
    snprintf(endpoint->words, sizeof(endpoint->words), "%.*s", TEXT_ARGS(words));
    return listener;
}

void listener_share(struct listener *listener, bool is_shared)
{
    listener->is_shared = is_shared;
    event_del(listener->resume);
    if (is_shared)
        event_del(listener->acceptable);
    else
        event_add(listener->acceptable, NULL);
}

static void on_resume(int fd, short what, void *context)
{
    struct listener *listener = context;

    event_add(listener->acceptable, NULL);
}

/* A waiting client keeps the socket readable, so trying again at once would spin. */
static void pause_accepting(struct listener *listener)
{
    static struct log_throttle throttle;

    if (log_throttle_pass(&throttle, listener->pool->now, MINUTE))
        log_warning("cannot accept on %s: out of descriptors or memory", listener->endpoint.words);
    event_del(listener->acceptable);
    timer_start(listener->resume, PAUSE);
}

static void on_acceptable(int fd, short what, void *context)
{
    struct listener *listener = context;
    struct pool *pool = listener->pool;

    pool_read_clock(pool);
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int client = accept4(fd, NULL, NULL, SOCKET_FLAGS);

        if (client < 0) {
            bool exhausted =
                errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM;

            /* Only the first try is known to have a client waiting. */
            if (exhausted && i == 0 && !connections_evict_one(pool))
                pause_accepting(listener);
            return;
        }
        (listener->endpoint.is_tls ? connection_open_tls
                                   : connection_open)(pool, client, listener->protocol, listener);
    }
}

bool listener_start(struct listener *listener, struct pool *pool, const struct endpoint *endpoint)
{
    const struct protocol *protocol = protocols[endpoint->protocol];
    uint64_t client_ca = endpoint->is_tls ? pool_settings(pool)->tls.client_ca : 0;

    if (listener->protocol == protocol && listener->endpoint.is_tls == endpoint->is_tls &&
        listener->client_ca == client_ca)
        return false;
    if (listener->pool) {
        connections_finish_from(pool, listener);
    } else {
        listener->acceptable = must(
            event_new(pool->base, listener->fd, EV_READ | EV_PERSIST, on_acceptable, listener));
        listener->resume = must(evtimer_new(pool->base, on_resume, listener));
        event_add(listener->acceptable, NULL);
    }
    listener->pool = pool;
    listener->endpoint = *endpoint;
    listener->protocol = protocol;
    listener->client_ca = client_ca;
    return true;
}

void listener_close(struct listener *listener)
{
    if (listener->pool) {
        connections_finish_from(listener->pool, listener);
        event_free(listener->acceptable);
        event_free(listener->resume);
    }
    if (listener->endpoint.address.any.sa_family == AF_UNIX && !listener->is_shared)
        unlink(listener->endpoint.address.local.sun_path);
    close(listener->fd);
    free(listener);
}
