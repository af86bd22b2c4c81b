#include "base/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/worker.h"

/* About ten thousand lines. */
enum { MAX_QUEUED = 1 << 20 };

static struct {
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    bool is_started, is_writing;
    struct buffer lines;
    uint64_t dropped; /* since the last of `lines` */
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static bool uses_json;

static struct words time_words(bool has_fraction)
{
    nanos now = clock_wall();
    struct words stamp = utc_words("%FT%T", now / SECOND);

    return has_fraction ? words_printf("%s.%03dZ", stamp.text, (int)(now % SECOND / MILLISECOND))
                        : words_printf("%sZ", stamp.text);
}

/* Returns a whole line, to free. */
static char *format_line(int priority, const char *text)
{
    const char *level = priority == LOG_ERR       ? "error"
                        : priority == LOG_WARNING ? "warning"
                                                  : "info";
    struct words mark =
        getenv("JOURNAL_STREAM") ? words_printf("<%d>", priority) : (struct words){""};
    AUTO_FREE char *escaped = text_escape(text_of(text));

    if (uses_json) {
        AUTO_JSON *event = json_pack("{ss ss so}", "time", time_words(true).text, "level", level,
                                     "message", json_of_string(escaped));
        AUTO_FREE char *dumped = must(json_dumps(event, JSON_COMPACT));

        return xasprintf("%s%s\n", mark.text, dumped);
    }
    if (*mark.text)
        return xasprintf("%s%s\n", mark.text, escaped);
    return priority == LOG_INFO ? xasprintf("%s %s\n", time_words(false).text, escaped)
                                : xasprintf("%s %s: %s\n", time_words(false).text, level, escaped);
}

void log_use_json(void)
{
    uses_json = true;
}

/* Not through stdio, whose lock would make every other user of stderr wait too, exit included. */
static void write_out(struct text text)
{
    while (text.length > 0) {
        ssize_t written = write(STDERR_FILENO, text.data, text.length);

        if (written >= 0)
            text = (struct text){text.data + written, text.length - (size_t)written};
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return;
    }
}

static struct buffer await_lines(void)
{
    pthread_mutex_lock(&queue.lock);
    queue.is_writing = false;
    pthread_cond_broadcast(&queue.changed);
    while (queue.lines.length == 0)
        pthread_cond_wait(&queue.changed, &queue.lock);
    if (queue.dropped > 0) {
        struct words loss = words_printf("dropped %s lines while the log was not being read",
                                         count_words(EXCHANGE(queue.dropped, 0)).text);
        AUTO_FREE char *line = format_line(LOG_WARNING, loss.text);

        buffer_add_string(&queue.lines, line);
    }
    queue.is_writing = true;

    struct buffer lines = EXCHANGE(queue.lines, (struct buffer){0});
    pthread_mutex_unlock(&queue.lock);
    return lines;
}

static void *write_lines(void *unused)
{
    for (;;) {
        CLEANUP(buffer_free) struct buffer lines = await_lines();

        write_out((struct text){lines.data, lines.length});
    }
    return NULL;
}

int log_start_queue(struct error *err)
{
    struct stat status;
    pthread_t thread;

    /* A file has no reader to wait for, and keeps even the last line before a crash. */
    if (fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode))
        return 0;
    queue.is_started = true;
    errno = thread_start(&thread, write_lines, NULL);
    if (errno) {
        queue.is_started = false;
        return fail_errno(err, "cannot start the log's thread");
    }
    pthread_detach(thread);
    return 0;
}

void log_flush(nanos timeout)
{
    nanos end = clock_monotonic() + timeout;
    struct timespec deadline = {end / SECOND, end % SECOND};
    int late = 0;

    pthread_mutex_lock(&queue.lock);
    while (!late && (queue.is_writing || queue.lines.length > 0))
        late = pthread_cond_clockwait(&queue.changed, &queue.lock, CLOCK_MONOTONIC, &deadline);
    pthread_mutex_unlock(&queue.lock);
}

static void enqueue(const char *line)
{
    pthread_mutex_lock(&queue.lock);
    if (queue.lines.length < MAX_QUEUED)
        buffer_add_string(&queue.lines, line);
    else
        queue.dropped++;
    pthread_cond_broadcast(&queue.changed);
    pthread_mutex_unlock(&queue.lock);
}

void log_line(int priority, const char *format, ...)
{
    char text[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    AUTO_FREE char *line = format_line(priority, text);
    if (queue.is_started)
        enqueue(line);
    else
        write_out(text_of(line));
}
