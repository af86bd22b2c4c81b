#include "serve/http/reports.h"

#include <event2/event.h>
#include <sys/param.h>

#include "base/memory.h"

/* So each report takes a tenth of the loop's time at most. */
#define PAUSE_PER_WORK 9
/* A report that seemed slower than this allows for was interrupted. */
#define MAX_PAUSE SECOND
/* Of copies made in one turn; the other waiters get the next report. */
#define MAX_COPIED (8 << 20)

struct waiter {
    TAILQ_ENTRY(waiter) link;
    struct report_queue *queue;
    struct connection *connection;
    struct reply *reply;
    unsigned style;
    const char *headers;
    struct words search;
};

static struct report_queue {
    const char *type;
    size_t capacity; /* more waiters than this would outlast a scraper's timeout */
    size_t count;
    TAILQ_HEAD(, waiter) waiters;
    bool scheduled;
    nanos next_at; /* on the monotonic clock */
} queues[REPORTS] = {
#define QUEUE(report, type_, capacity_)                                                            \
    [report] = {.type = (type_),                                                                   \
                .capacity = (capacity_),                                                           \
                .waiters = TAILQ_HEAD_INITIALIZER(queues[report].waiters)}
    QUEUE(REPORT_METRICS, "text/plain; version=0.0.4; charset=utf-8", 64),
    QUEUE(REPORT_HEALTH, "application/json", SIZE_MAX), /* small, and open to all */
    QUEUE(REPORT_READINESS, "application/json", SIZE_MAX),
    QUEUE(REPORT_DASHBOARD, "application/json", 64),
#undef QUEUE
};

static report_writer *writer;
static void *writer_context;

void reports_use(report_writer *write, void *context)
{
    writer = write;
    writer_context = context;
}

static void waiter_free(void *context)
{
    struct waiter *waiter = context;

    TAILQ_REMOVE(&waiter->queue->waiters, waiter, link);
    waiter->queue->count--;
    free(waiter);
}

/* Returns how many bytes that took. */
static size_t send_report(struct waiter *waiter, llhttp_status_t status, struct text body)
{
    struct buffer reply = {0};

    http_begin(&reply, status, waiter->style);
    buffer_add_string(&reply, waiter->headers);
    http_end(&reply, waiter->style, waiter->queue->type, body);

    size_t size = reply.capacity;
    connection_complete(waiter->connection, waiter->reply, &reply);
    waiter_free(waiter);
    return size;
}

static void schedule(struct report_queue *queue);

static void on_due(int fd, short what, void *context)
{
    struct report_queue *queue = context;
    CLEANUP(buffer_free) struct buffer body = {0};
    struct waiter *next = TAILQ_FIRST(&queue->waiters);
    nanos began = clock_monotonic();

    queue->scheduled = false;
    if (!next)
        return;

    struct words search = next->search;
    llhttp_status_t status =
        writer((enum report)(queue - queues), search.text, &body, writer_context)
            ? HTTP_STATUS_OK
            : HTTP_STATUS_SERVICE_UNAVAILABLE;
    for (size_t copied = 0; next && copied < MAX_COPIED;) {
        struct waiter *waiter = EXCHANGE(next, TAILQ_NEXT(next, link));

        if (strcmp(waiter->search.text, search.text) == 0)
            copied += send_report(waiter, status, (struct text){body.data, body.length});
    }

    nanos ended = clock_monotonic();
    queue->next_at = ended + MIN((ended - began) * PAUSE_PER_WORK, MAX_PAUSE);
    if (queue->count > 0)
        schedule(queue);
}

static void schedule(struct report_queue *queue)
{
    struct event_base *base = TAILQ_FIRST(&queue->waiters)->connection->pool->base;
    struct timeval pause = timeval_of(queue->next_at - clock_monotonic());

    if (!queue->scheduled)
        queue->scheduled = event_base_once(base, -1, EV_TIMEOUT, on_due, queue, &pause) == 0;
}

void report_serve(struct connection *connection, enum report report, struct text search,
                  unsigned style, const char *headers)
{
    static const struct reply_ops ops = {.cancel = waiter_free};
    struct report_queue *queue = &queues[report];

    if (queue->count == queue->capacity) {
        http_refuse(
            connection, style, HTTP_STATUS_SERVICE_UNAVAILABLE, "Retry-After: 1\r\n",
            words_printf("%zu requests for this are waiting already", queue->capacity).text);
        return;
    }

    struct waiter *waiter = xcalloc(1, sizeof(*waiter));
    waiter->queue = queue;
    waiter->connection = connection;
    waiter->reply = replies_reserve(&connection->replies, &ops, waiter);
    waiter->style = style;
    waiter->headers = headers;
    waiter->search = words_printf("%.*s", TEXT_ARGS(search));
    TAILQ_INSERT_TAIL(&queue->waiters, waiter, link);
    queue->count++;
    schedule(queue);
}
