#include "daemon/file_watch.h"

#include "base/timer.h"
#include "daemon/file_writers.h"

/* Long enough to write a file, or a certificate and its key, between two looks. */
#define INTERVAL (500 * MILLISECOND)
/* A file that never rests, or stays open, must not keep the others' changes out for good. */
enum { MAX_LOOKS_WAITED = 20 };

struct file_watch {
    struct daemon *daemon;
    void (*changed)(struct daemon *daemon);
    struct event *timer;

    /* The background thread's. */
    struct file_stamps watched, reading;
    struct file_writers *writers;
    unsigned looks_waited; /* since a change was first seen */
    bool is_due;
};

static void look(void *context)
{
    struct file_watch *watch = context;
    bool has_changed = file_stamps_renew(&watch->watched);

    has_changed |= file_writers_are_busy(watch->writers);
    watch->is_due = has_changed ? watch->looks_waited == MAX_LOOKS_WAITED : watch->looks_waited > 0;
    watch->looks_waited = has_changed && !watch->is_due ? watch->looks_waited + 1 : 0;
}

static void on_looked(void *context)
{
    struct file_watch *watch = context;

    if (watch->is_due)
        watch->changed(watch->daemon);
    timer_start(watch->timer, INTERVAL);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct file_watch *watch = context;

    worker_submit(watch->daemon->worker, look, on_looked, watch);
}

struct file_watch *file_watch_new(struct daemon *daemon, void (*changed)(struct daemon *daemon))
{
    struct file_watch *watch = xcalloc(1, sizeof *watch);

    watch->daemon = daemon;
    watch->changed = changed;
    watch->writers = file_writers_new();
    watch->timer = must(evtimer_new(daemon->base, on_timer, watch));
    on_looked(watch);
    return watch;
}

void file_watch_free(struct file_watch *watch)
{
    event_free(watch->timer);
    file_stamps_clear(&watch->watched);
    file_writers_free(watch->writers);
    free(watch);
}

void file_watch_begin_reading(struct file_watch *watch)
{
    file_stamps_record(&watch->reading);
}

void file_watch_end_reading(struct file_watch *watch, bool is_refused)
{
    file_stamps_record(NULL);
    if (is_refused)
        file_stamps_merge(&watch->reading, &watch->watched);
    else
        watch->looks_waited = 0;
    file_stamps_clear(&watch->watched);
    watch->watched = EXCHANGE(watch->reading, (struct file_stamps){0});
    file_writers_follow(watch->writers, &watch->watched);
}
