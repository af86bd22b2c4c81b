#include "store/redis/meter_sync.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/memory.h"

#define HASH_TAG "meter"
/* How long a read waits for this daemon's rows, or the fleet's, to be put back. */
#define PATIENCE (10 * SECOND)

enum {
    /* Either takes Redis about a millisecond, for which decisions wait. */
    ROWS_PER_WRITE = 250,
    ROWS_PER_READ = 500,
    ROWS_PER_SCAN = 5000,
    MAX_BATCHES = 8, /* with more waiting, Redis is too slow, and a scan makes up for them */
};

struct batch {
    STAILQ_ENTRY(batch) link;
    struct meter_rows rows;
    uint32_t sent;
    bool is_scan;
};

struct waiting_read {
    STAILQ_ENTRY(waiting_read) link;
    struct meter_read *read;
    uint64_t batches; /* that must have been sent first */
    nanos deadline;
};

struct meter_sync {
    struct meter_read scan; /* first, so that its `done` finds the rest */
    struct usage_meter *meter;
    struct caller caller;
    struct words run;
    int64_t mark, next_mark;
    STAILQ_HEAD(, batch) batches;
    uint64_t batches_queued, batches_sent;
    STAILQ_HEAD(, waiting_read) reads;
    char *scanned;                /* the name that a scan has got to, or NULL */
    bool needs_scan, is_scanning; /* the second while one of its pages is being read or sent */
    bool is_restoring, is_in_flight, is_stopped;
    bool needs_look, is_paused; /* each save sets the first and clears the second */
    uint32_t sending;
};

static void proceed(struct meter_sync *sync);

static void drop_batch(struct meter_sync *sync)
{
    AUTO_FREE struct batch *batch = STAILQ_FIRST(&sync->batches);

    STAILQ_REMOVE_HEAD(&sync->batches, link);
    sync->batches_sent++;
    sync->is_scanning &= !batch->is_scan;
    meter_discard(sync->meter, batch->rows);
}

static void queue_batch(struct meter_sync *sync, struct meter_rows rows, bool is_scan)
{
    struct batch *batch = xcalloc(1, sizeof *batch);

    *batch = (struct batch){.rows = rows, .is_scan = is_scan};
    STAILQ_INSERT_TAIL(&sync->batches, batch, link);
    sync->batches_queued++;
}

static void finish_read(struct meter_sync *sync, int code, const struct error *err)
{
    AUTO_FREE struct waiting_read *waiting = STAILQ_FIRST(&sync->reads);

    STAILQ_REMOVE_HEAD(&sync->reads, link);
    waiting->read->done(waiting->read, code, err);
}

static void start_over(struct meter_sync *sync)
{
    while (!STAILQ_EMPTY(&sync->batches))
        drop_batch(sync);
    sync->needs_scan = true;
    sync->mark = 0;
    free(TAKE(sync->scanned));
}

/* A part of the fleet's usage would make a wrong invoice. */
static void give_up(struct meter_sync *sync, const char *why)
{
    struct error err;

    error_set(&err, "the fleet's usage cannot be read now: %s", why);
    sync->is_paused = true;
    while (!STAILQ_EMPTY(&sync->reads))
        finish_read(sync, -EIO, &err);
}

/* Returns false, having dealt with it, if Redis has not done what was asked. */
static bool take_answer(struct meter_sync *sync, const redisReply *reply)
{
    const char *word = reply_text(reply_at(reply, 0));

    sync->is_in_flight = false;
    if (strcmp(word, "ok") == 0 || strcmp(word, "restoring") == 0) {
        sync->mark = sync->next_mark;
        sync->is_paused = *word != 'o';
        return !sync->is_paused;
    }
    if (strcmp(word, "lost") == 0) {
        start_over(sync);
        log_warning("the store has lost usage for invoices; this machine is putting back its own");
        sync->is_restoring = true;
    } else {
        give_up(sync, servers_problem(sync->caller.servers) ?: "Redis has not answered");
    }
    return false;
}

static void on_written(void *context, enum call_result result, const redisReply *reply)
{
    struct meter_sync *sync = context;
    struct batch *batch = STAILQ_FIRST(&sync->batches);

    if (take_answer(sync, reply) && sync->sending > 0 &&
        (batch->sent += sync->sending) == batch->rows.map.count)
        drop_batch(sync);
    proceed(sync);
}

/* A name always gets a row, so that a reader gets past a value that is damaged. */
static void take_origins(struct meter_rows *rows, const char *name, const char *value)
{
    do {
        struct meter_row *row = meter_rows_append(rows, text_of(name));
        uint64_t *const numbers[] = {&row->origin, &row->charged, &row->refunded};

        for (size_t i = 0; i < COUNT_OF(numbers) && *value; i++) {
            char *end;
            uint64_t number = strtoull(value + 1, &end, 10);

            *numbers[i] = MIN(number, METER_MAX_COUNT);
            value = end;
        }
    } while (*value == ' ');
}

static size_t names_to_read(const struct meter_read *read)
{
    return MIN(read->most, ROWS_PER_READ);
}

static void on_read(void *context, enum call_result result, const redisReply *reply)
{
    struct meter_sync *sync = context;

    if (take_answer(sync, reply)) {
        struct meter_read *read = STAILQ_FIRST(&sync->reads)->read;
        size_t count = MIN((reply->elements - 1) / 2, names_to_read(read));

        for (size_t i = 0; i < count; i++)
            take_origins(&read->rows, reply_text(reply_at(reply, 1 + 2 * i)),
                         reply_text(reply_at(reply, 2 + 2 * i)));
        read->is_last = count < names_to_read(read);
        finish_read(sync, 0, NULL);
    }
    proceed(sync);
}

/* `read` may be NULL. Only a call with rows needs a new mark. */
static struct arguments begin_call(struct meter_sync *sync, const struct meter_read *read)
{
    static const char *const keys[] = {"rows", "names", "ends", "marks"};
    const char *prefix = servers_policy(sync->caller.servers)->prefix;
    struct arguments arguments = {0};

    sync->next_mark = sync->mark && !sync->sending
                          ? sync->mark
                          : MAX(sync->next_mark + 1, clock_wall() / MICROSECOND);
    arguments_add_number(&arguments, COUNT_OF(keys));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        arguments_add(
            &arguments,
            text_of(words_printf("%s:" KEY_VERSION_2 ":{" HASH_TAG "}%s", prefix, keys[i]).text));
    arguments_add(&arguments, text_of(sync->run.text));
    arguments_add_number(&arguments, sync->mark);
    arguments_add_number(&arguments, sync->next_mark);
    arguments_add_number(&arguments, sync->is_restoring && sync->sending);
    arguments_add(&arguments, text_of(read ? read->after : ""));
    arguments_add(&arguments, text_of(read ? read->before : ""));
    arguments_add_number(&arguments, read ? (int64_t)names_to_read(read) : 0);
    sync->is_in_flight = true;
    sync->needs_look = false;
    return arguments;
}

/* Without a batch, it only sees whether Redis has lost anything. */
static void send_rows(struct meter_sync *sync, const struct batch *batch)
{
    sync->sending = batch ? MIN(batch->rows.map.count - batch->sent, ROWS_PER_WRITE) : 0;

    struct arguments arguments = begin_call(sync, NULL);
    for (uint32_t i = 0; batch && i < sync->sending; i++) {
        const struct meter_row *row = map_at(&batch->rows.map, batch->sent + i);
        const char *name = meter_rows_name(&batch->rows, row);

        if (row->charged == 0 && row->refunded == 0)
            continue;
        arguments_add(&arguments, text_of(name));
        arguments_add_number(&arguments, (int64_t)row->origin);
        arguments_add_number(&arguments, (int64_t)row->charged);
        arguments_add_number(&arguments, (int64_t)row->refunded);
        arguments_add_number(&arguments, meter_name_kept_until(name));
    }
    call_script(&sync->caller, SCRIPT_METER, slot_of(HASH_TAG), arguments, on_written, sync);
}

static void on_scanned(struct meter_read *scan, int code, const struct error *err)
{
    struct meter_sync *sync = (struct meter_sync *)scan;
    AUTO_FREE char *after = (char *)scan->after;
    struct meter_rows *rows = &scan->rows;
    bool is_wanted = code == 0 && sync->scanned && rows->map.count > 0;

    free(TAKE(sync->scanned));
    if (is_wanted && !scan->is_last)
        sync->scanned = xstrdup(meter_rows_name(rows, map_at(&rows->map, rows->map.count - 1)));
    sync->is_scanning = is_wanted;
    if (is_wanted)
        queue_batch(sync, *rows, true);
    else
        meter_rows_clear(rows);
    if (code < 0) {
        sync->needs_scan = true;
        sync->is_paused = true;
    }
    proceed(sync);
}

static void scan_on(struct meter_sync *sync)
{
    if (!sync->scanned && EXCHANGE(sync->needs_scan, false))
        sync->scanned = xstrdup("");
    if (!sync->scanned) {
        sync->is_restoring = false;
        return;
    }
    sync->is_scanning = true;
    sync->scan = (struct meter_read){xstrdup(sync->scanned), METER_END, ROWS_PER_SCAN,
                                     .done = on_scanned, .rows = METER_ROWS};
    meter_read_own(sync->meter, &sync->scan);
}

static bool is_scanned(const struct meter_sync *sync)
{
    return !sync->needs_scan && !sync->is_scanning && !sync->scanned;
}

static void proceed(struct meter_sync *sync)
{
    if (sync->is_in_flight || sync->is_paused || sync->is_stopped)
        return;
    if (!sync->is_scanning)
        scan_on(sync);

    const struct waiting_read *waiting = STAILQ_FIRST(&sync->reads);
    if (waiting && is_scanned(sync) && sync->batches_sent >= waiting->batches) {
        sync->sending = 0;
        call_script(&sync->caller, SCRIPT_METER, slot_of(HASH_TAG), begin_call(sync, waiting->read),
                    on_read, sync);
    } else if (!STAILQ_EMPTY(&sync->batches) || sync->needs_look) {
        send_rows(sync, STAILQ_FIRST(&sync->batches));
    }
}

static void on_saved(void *context, struct meter_rows totals)
{
    struct meter_sync *sync = context;
    const struct waiting_read *waiting = STAILQ_FIRST(&sync->reads);

    if (sync->batches_queued - sync->batches_sent >= MAX_BATCHES) {
        sync->needs_scan = true;
        meter_discard(sync->meter, totals);
    } else if (totals.map.count > 0) {
        queue_batch(sync, totals, false);
    }
    if (waiting && !sync->is_in_flight && clock_monotonic() > waiting->deadline)
        give_up(sync, "Redis is still being given what it lacks");
    sync->needs_look = true;
    sync->is_paused = false;
    proceed(sync);
}

static void queue_read(void *context, struct meter_read *read)
{
    struct meter_sync *sync = context;
    struct waiting_read *waiting = xcalloc(1, sizeof *waiting);

    *waiting = (struct waiting_read){.read = read,
                                     .batches = read->is_fresh ? sync->batches_queued : 0,
                                     .deadline = clock_monotonic() + PATIENCE};
    STAILQ_INSERT_TAIL(&sync->reads, waiting, link);
    proceed(sync);
}

struct meter_sync *meter_sync_open(struct usage_meter *meter, struct servers *servers)
{
    struct meter_sync *sync = xcalloc(1, sizeof *sync);
    uint64_t run;

    arc4random_buf(&run, sizeof run);
    *sync = (struct meter_sync){.meter = meter,
                                .caller.servers = servers,
                                .run = words_printf("%016" PRIx64, run),
                                .needs_scan = true};
    STAILQ_INIT(&sync->batches);
    STAILQ_INIT(&sync->reads);
    meter->listener = (struct meter_listener){on_saved, queue_read, sync};
    return sync;
}

void meter_sync_stop(struct meter_sync *sync)
{
    sync->is_stopped = true;
    sync->meter->listener = (struct meter_listener){0};
    caller_clear(&sync->caller);
}

void meter_sync_free(struct meter_sync *sync)
{
    meter_drain(sync->meter);
    start_over(sync);
    give_up(sync, "the store has changed");
    free(sync);
}

bool meter_sync_is_current(const struct meter_sync *sync)
{
    return is_scanned(sync) && STAILQ_EMPTY(&sync->batches);
}
