#include "fuzz/stage.h"

#include <event2/bufferevent.h>
#include <netdb.h>

#include "base/worker.h"

struct connection {
    struct bufferevent *end;
    redisReader *reader;
    LIST_ENTRY(connection) next;
};

struct timer {
    struct event *event;
    nanos due;
    LIST_ENTRY(timer) next;
};

static LIST_HEAD(, connection) connections;
static LIST_HEAD(, timer) timers;
static struct event_base *stage_base;

/* Connections. */

static void hang_up(struct connection *connection)
{
    bufferevent_flush(connection->end, EV_WRITE, BEV_FINISHED);
    bufferevent_free(connection->end);
    redisReaderFree(connection->reader);
    LIST_REMOVE(connection, next);
    free(connection);
}

static void on_commands(struct bufferevent *end, void *context)
{
    struct connection *connection = context;
    struct evbuffer *input = bufferevent_get_input(end);
    size_t length = evbuffer_get_length(input);

    redisReaderFeed(connection->reader, (const char *)evbuffer_pullup(input, -1), length);
    evbuffer_drain(input, length);
    for (bool stays = true; stays;) {
        void *command;

        REQUIRE(redisReaderGetReply(connection->reader, &command) == REDIS_OK);
        if (!command)
            return;
        stays = stage_answer(command, bufferevent_get_output(end));
        freeReplyObject(command);
    }
    hang_up(connection);
}

struct bufferevent *__wrap_bufferevent_socket_new(struct event_base *base, int fd, int options)
{
    struct connection *connection = xcalloc(1, sizeof *connection);
    struct bufferevent *ends[2];

    REQUIRE(bufferevent_pair_new(base, 0, ends) == 0);
    *connection = (struct connection){.end = ends[1], .reader = must(redisReaderCreate())};
    bufferevent_setcb(connection->end, on_commands, NULL, NULL, connection);
    bufferevent_enable(connection->end, EV_READ);
    LIST_INSERT_HEAD(&connections, connection, next);
    return ends[0];
}

int __wrap_bufferevent_socket_connect(struct bufferevent *end, const struct sockaddr *address,
                                      int length)
{
    bufferevent_trigger_event(end, BEV_EVENT_CONNECTED, 0);
    return 0;
}

/* Names. */

int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    if (strcmp(host, "nowhere") == 0 || (hints->ai_flags & AI_NUMERICHOST && !strchr(host, ':')))
        return EAI_NONAME;
    *found = xcalloc(1, sizeof **found);
    return 0;
}

void __wrap_freeaddrinfo(struct addrinfo *found)
{
    free(found);
}

struct errand {
    void (*done)(void *context);
    void *context;
};

static void on_errand(evutil_socket_t fd, short what, void *context)
{
    AUTO_FREE struct errand *errand = context;

    if (errand->done)
        errand->done(errand->context);
}

/* With no thread, an input always takes the same course. */
void __wrap_worker_submit(struct worker *worker, void (*work)(void *), void (*done)(void *),
                          void *context)
{
    struct errand *errand = xcalloc(1, sizeof *errand);

    *errand = (struct errand){done, context};
    work(context);
    event_base_once(stage_base, -1, EV_TIMEOUT, on_errand, errand, NULL);
}

/* Timers. libevent reads the real clock, so it is told that each is a day away. */

int __real_event_add(struct event *event, const struct timeval *span);
void __real_event_free(struct event *event);

static void forget_timer(const struct event *event)
{
    struct timer *timer;

    LIST_FOREACH (timer, &timers, next) {
        if (timer->event == event) {
            LIST_REMOVE(timer, next);
            free(timer);
            return;
        }
    }
}

int __wrap_event_add(struct event *event, const struct timeval *span)
{
    if (!span)
        return __real_event_add(event, NULL);

    struct timer *timer = xcalloc(1, sizeof *timer);
    struct timeval day = timeval_of(DAY);

    forget_timer(event);
    *timer =
        (struct timer){event, .due = rig_now + span->tv_sec * SECOND + span->tv_usec * MICROSECOND};
    LIST_INSERT_HEAD(&timers, timer, next);
    return __real_event_add(event, &day);
}

void __wrap_event_free(struct event *event)
{
    forget_timer(event);
    __real_event_free(event);
}

void stage_run(struct event_base *base)
{
    stage_base = base;
    do
        event_base_loop(base, EVLOOP_NONBLOCK);
    while (event_base_get_num_events(base, EVENT_BASE_COUNT_ACTIVE) > 0);
}

void stage_wait(struct event_base *base, nanos span)
{
    const struct timer *timer;

    rig_now += span;
    LIST_FOREACH (timer, &timers, next)
        if (timer->due <= rig_now && evtimer_pending(timer->event, NULL))
            event_active(timer->event, EV_TIMEOUT, 0);
    stage_run(base);
}

void stage_clear(struct event_base *base)
{
    stage_run(base);
    for (struct connection *next, *first = LIST_FIRST(&connections); first; first = next) {
        next = LIST_NEXT(first, next);
        hang_up(first);
    }
    stage_run(base);
}
