#include "store/redis/link.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/param.h>

#include "base/memory.h"
#include "base/timer.h"

/* For each step of connecting, for which no request waits. */
#define LEAST_CONNECT_TIMEOUT SECOND
/* More than the event loop's clock can lag. */
#define LATE (20 * MILLISECOND)

struct awaited_reply {
    link_replied *replied;
    void *context;
    STAILQ_ENTRY(awaited_reply) next;
};

struct lookup {
    struct link *link; /* NULL once that has closed */
    struct server_address address;
    struct addrinfo *found;
    int code;
};

static void connect_next(struct link *link, const char *last_problem);

static nanos timeout_of(const struct link *link)
{
    nanos timeout = link->setup->credentials->policy->timeout;

    return link->is_urgent ? timeout : MAX(timeout, LEAST_CONNECT_TIMEOUT);
}

static void start_timeout(struct link *link)
{
    link->timeout_at = clock_monotonic() + timeout_of(link);
    timer_start(link->timeout, timeout_of(link));
}

void link_close(struct link *link)
{
    if (link->state == LINK_CLOSED)
        return;
    link->state = LINK_CLOSED;
    link->is_urgent = false;
    if (link->lookup)
        TAKE(link->lookup)->link = NULL;
    if (link->found)
        freeaddrinfo(TAKE(link->found));
    if (link->events)
        bufferevent_free(TAKE(link->events));
    event_free(TAKE(link->timeout));
    redisReaderFree(TAKE(link->reader));
    for (struct awaited_reply *next, *first = STAILQ_FIRST(&link->expected); first; first = next) {
        next = STAILQ_NEXT(first, next);
        if (first->replied)
            first->replied(first->context, NULL);
        free(first);
    }
}

/* The owner is told first, so that the callbacks of pending commands send nothing more here. */
static void fail_link(struct link *link, const char *problem)
{
    link->failed(link->owner, problem);
    link_close(link);
}

void link_send(struct link *link, link_replied *replied, void *context, struct text command)
{
    struct awaited_reply *awaited = xcalloc(1, sizeof *awaited);
    struct evbuffer *output = bufferevent_get_output(link->events);
    ssize_t sent = 0;

    *awaited = (struct awaited_reply){.replied = replied, .context = context};
    if (STAILQ_EMPTY(&link->expected))
        start_timeout(link);
    STAILQ_INSERT_TAIL(&link->expected, awaited, next);
    /* The buffer would hold it for a turn of the loop, and cost three system calls more. */
    if (evbuffer_get_length(output) == 0 && !bufferevent_openssl_get_ssl(link->events))
        sent = send(bufferevent_getfd(link->events), command.data, command.length, MSG_NOSIGNAL);
    sent = MAX(sent, 0);
    if ((size_t)sent < command.length)
        evbuffer_add(output, command.data + sent, command.length - (size_t)sent);
}

void link_command(struct link *link, link_replied *replied, void *context, const char *format, ...)
{
    char *command = NULL;
    va_list arguments;

    va_start(arguments, format);
    int length = redisvFormatCommand(&command, format, arguments);
    va_end(arguments);
    link_send(link, replied, context, (struct text){must(command), (size_t)length});
    redisFreeCommand(command);
}

static void deliver(struct link *link, const redisReply *reply)
{
    AUTO_FREE struct awaited_reply *first = STAILQ_FIRST(&link->expected);

    if (!first && link->pushed) {
        link->pushed(link->owner, reply);
    } else if (!first) {
        fail_link(link, reply->type == REDIS_REPLY_ERROR ? reply->str : "it spoke out of turn");
    } else {
        STAILQ_REMOVE_HEAD(&link->expected, next);
        if (STAILQ_EMPTY(&link->expected))
            event_del(link->timeout);
        else
            start_timeout(link);
        if (first->replied)
            first->replied(first->context, reply);
    }
}

static void on_readable(struct bufferevent *events, void *context)
{
    struct link *link = context;
    struct evbuffer *input = bufferevent_get_input(events);
    size_t length = evbuffer_get_length(input);
    void *reply = NULL;

    redisReaderFeed(link->reader, (const char *)evbuffer_pullup(input, -1), length);
    evbuffer_drain(input, length);
    while (link->events == events) {
        if (redisReaderGetReply(link->reader, &reply) != REDIS_OK)
            fail_link(link, "it does not speak Redis's protocol");
        if (!reply)
            return;
        deliver(link, reply);
        freeReplyObject(TAKE(reply));
    }
}

/* A server that lacks the command repeats its arguments. */
static void on_auth(void *context, const redisReply *reply)
{
    if (reply && reply->type == REDIS_REPLY_ERROR)
        fail_link(context, reply_is_error(reply, "ERR unknown") ? "it has no AUTH" : reply->str);
}

static void on_handshake(void *context, const redisReply *reply)
{
    struct link *link = context;

    if (reply && reply->type == REDIS_REPLY_ERROR) {
        fail_link(link, reply->str);
    } else if (reply) {
        link->state = LINK_OPEN;
        link->opened(link->owner);
    }
}

/* Balancers and NATs forget a connection that is quiet for a few minutes, and tell neither end. */
static void set_socket_options(int fd)
{
    const int on = 1, quiet_seconds = 60;

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &quiet_seconds, sizeof quiet_seconds);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

static void handshake(struct link *link)
{
    const struct credentials *credentials = link->setup->credentials;
    const char *user =
        link->is_sentinel ? credentials->policy->sentinel_user : credentials->policy->user;
    const char *password =
        link->is_sentinel ? credentials->sentinel_password : credentials->password;

    link->untried = NULL;
    set_socket_options(bufferevent_getfd(link->events));
    if (user)
        link_command(link, on_auth, link, "AUTH %s %s", user, password ?: "");
    else if (password)
        link_command(link, on_auth, link, "AUTH %s", password);
    if (credentials->policy->database && !link->is_sentinel)
        link_command(link, on_handshake, link, "SELECT %u", credentials->policy->database);
    else
        link_command(link, on_handshake, link, "PING");
}

/* Sentinels and a Cluster's nodes give addresses, which certificates seldom hold. */
static struct words certificate_problem(long code)
{
    return words_printf(
        "its certificate is refused: %s%s", X509_verify_cert_error_string(code),
        code == X509_V_ERR_IP_ADDRESS_MISMATCH ? "; store.tls.server_name gives its name" : "");
}

static struct words problem_of(struct bufferevent *events, short what, int number)
{
    SSL *session = bufferevent_openssl_get_ssl(events);
    unsigned long code = session ? bufferevent_get_openssl_error(events) : 0;

    for (unsigned long more; session && (more = bufferevent_get_openssl_error(events));)
        code = ERR_GET_LIB(more) == ERR_LIB_SSL ? more : code;
    if (session && ERR_GET_REASON(code) == SSL_R_CERTIFICATE_VERIFY_FAILED)
        return certificate_problem(SSL_get_verify_result(session));
    if (ERR_GET_LIB(code) == ERR_LIB_SSL)
        return words_printf("TLS failed: %s", ERR_reason_error_string(code) ?: "no reason given");
    if (what & BEV_EVENT_ERROR && number)
        return words_printf("%s", strerror(number));
    return words_printf("it closed the connection");
}

static void on_event(struct bufferevent *events, short what, void *link)
{
    if (what & BEV_EVENT_CONNECTED)
        handshake(link);
    else
        connect_next(link, problem_of(events, what, errno).text);
}

/* If the timer is late, this process has stood still, and may not even have sent the command. */
static void on_timeout(evutil_socket_t fd, short what, void *context)
{
    struct link *link = context;
    nanos span = timeout_of(link);

    if (clock_monotonic() - link->timeout_at > MAX(span / 4, LATE))
        start_timeout(link);
    else if (link->lookup)
        link->failed(link->owner, "no answer yet to the look-up of its name");
    else
        connect_next(link, words_printf("no answer within %s", duration_words(span).text).text);
}

static struct bufferevent *new_events(const struct link *link)
{
    const struct link_setup *setup = link->setup;
    const int options = BEV_OPT_CLOSE_ON_FREE;

    if (!setup->credentials->tls)
        return must(bufferevent_socket_new(setup->base, -1, options));
    return must(bufferevent_openssl_socket_new(
        setup->base, -1, credentials_tls_session(setup->credentials, link->address.host),
        BUFFEREVENT_SSL_CONNECTING, options));
}

/* A name may have addresses that the server does not listen on, as localhost often does. */
static void connect_next(struct link *link, const char *last_problem)
{
    while (link->untried) {
        const struct addrinfo *address = EXCHANGE(link->untried, link->untried->ai_next);

        if (link->events)
            bufferevent_free(link->events);
        link->events = new_events(link);
        bufferevent_setcb(link->events, on_readable, NULL, on_event, link);
        bufferevent_enable(link->events, EV_READ);
        start_timeout(link);
        if (bufferevent_socket_connect(link->events, address->ai_addr, (int)address->ai_addrlen) ==
            0)
            return;
        last_problem = strerror(errno);
    }
    fail_link(link, last_problem);
}

static int resolve(const struct server_address *address, int flags, struct addrinfo **found)
{
    return getaddrinfo(address->host, words_printf("%u", address->port).text,
                       &(struct addrinfo){.ai_flags = flags, .ai_socktype = SOCK_STREAM}, found);
}

/*
 * On a thread, since evdns does not retry over TCP. Given a name with 32 addresses, whose answer is
 * too long for UDP, libevent 2.1.12 found none and the C library all. evdns also ignores NSS.
 */
static void look_up(void *context)
{
    struct lookup *lookup = context;

    lookup->code = resolve(&lookup->address, 0, &lookup->found);
}

static void on_looked_up(void *context)
{
    AUTO_FREE struct lookup *lookup = context;
    struct link *link = lookup->link;

    if (link) {
        link->lookup = NULL;
        link->found = link->untried = lookup->found;
        connect_next(link, gai_strerror(lookup->code));
    } else if (lookup->found) {
        freeaddrinfo(lookup->found);
    }
}

/*
 * A slow lookup is reported but not given up, which would only queue more behind it. An address in
 * figures does not join that queue: the timer connects to it, as it would to a name's next one.
 */
void link_open(struct link *link, const struct server_address *address)
{
    link->address = *address;
    link->state = LINK_OPENING;
    link->reader = reply_reader_new();
    link->timeout = must(evtimer_new(link->setup->base, on_timeout, link));
    STAILQ_INIT(&link->expected);
    start_timeout(link);
    if (resolve(address, AI_NUMERICHOST, &link->found) == 0) {
        link->untried = link->found;
        event_active(link->timeout, EV_TIMEOUT, 0);
        return;
    }
    link->lookup = xcalloc(1, sizeof *link->lookup);
    *link->lookup = (struct lookup){.link = link, .address = *address};
    worker_submit(link->setup->resolver, look_up, on_looked_up, link->lookup);
}
