#include "store/meter.h"

/* Of `budget`. At about 70 bytes a row, the default has room for fifteen million. */
enum { FILE_BUDGETS = 4 };

enum { FOR_THIS_SAVE, FOR_NEXT_SAVE };

int meter_open(const char *directory, struct event_base *base, struct usage_meter **out,
               struct error *err)
{
    AUTO_FREE struct usage_meter *meter = xcalloc(1, sizeof *meter);

    TRY(worker_new(base, &meter->worker, err));
    meter->unsaved = meter->write.rows = METER_ROWS;
    meter->file.directory = xstrdup(directory);
    *out = TAKE(meter);
    return 0;
}

void meter_drain(struct usage_meter *meter)
{
    worker_drain(meter->worker);
}

static void release_file(void *file)
{
    meter_file_release(file, true);
}

static void reclaim_file(void *file)
{
    meter_file_release(file, false);
}

bool meter_release(struct usage_meter *meter)
{
    if (!EXCHANGE(meter->is_released, true))
        worker_submit(meter->worker, release_file, NULL, &meter->file);
    return worker_is_idle(meter->worker);
}

void meter_reclaim(struct usage_meter *meter)
{
    if (EXCHANGE(meter->is_released, false))
        worker_submit(meter->worker, reclaim_file, NULL, &meter->file);
}

void meter_close(struct usage_meter *meter)
{
    /* The first may only repeat one that has failed. */
    for (int i = 0; i < 2; i++) {
        meter_drain(meter);
        meter_save(meter);
    }
    worker_free(meter->worker);
    meter_rows_clear(&meter->unsaved);
    meter_rows_clear(&meter->write.rows);
    meter_file_close(&meter->file);
    free(meter);
}

struct meter_row *meter_add(struct usage_meter *meter, uint64_t id, struct text name,
                            bool is_listed)
{
    if (!is_listed && meter_rows_bytes(&meter->unsaved) > meter->budget)
        return NULL;

    struct meter_row *row = meter_rows_add(&meter->unsaved, id, name);
    row->item.tag = is_listed;
    return row;
}

static void free_rows(void *rows)
{
    meter_rows_clear(rows);
    free(rows);
}

void meter_discard(struct usage_meter *meter, struct meter_rows rows)
{
    worker_submit(meter->worker, free_rows, NULL, xmemdup(&rows, sizeof rows));
}

struct own_read {
    struct usage_meter *meter;
    struct meter_read *read;
    int code;
    struct error err, loss;
};

static void read_file(void *context)
{
    struct own_read *own = context;

    own->code = meter_file_read(&own->meter->file, own->read, &own->err);
    own->loss = own->meter->file.database.loss;
}

static void on_read(void *context)
{
    AUTO_FREE struct own_read *own = context;

    own->meter->loss = own->loss;
    own->read->done(own->read, own->code < 0 ? -EIO : 0, &own->err);
}

void meter_read_own(struct usage_meter *meter, struct meter_read *read)
{
    struct own_read *own = xcalloc(1, sizeof *own);

    *own = (struct own_read){.meter = meter, .read = read};
    worker_submit(meter->worker, read_file, on_read, own);
}

static void start_read(struct usage_meter *meter, struct meter_read *read)
{
    if (meter->listener.read)
        meter->listener.read(meter->listener.context, read);
    else
        meter_read_own(meter, read);
}

void meter_read(struct usage_meter *meter, struct meter_read *read)
{
    if (!read->is_fresh) {
        start_read(meter, read);
        return;
    }
    *APPEND(meter->waiting[FOR_NEXT_SAVE], meter->waiting_count[FOR_NEXT_SAVE]) = read;
    meter_save(meter);
}

static void write_file(void *context)
{
    struct usage_meter *meter = context;

    meter->code = meter_file_write(&meter->file, &meter->write, &meter->err);
    if (meter->code == 0 && !meter->write.wants_totals)
        meter_rows_clear(&meter->write.rows);
    meter->file_loss = meter->file.database.loss;
}

static void note_result(struct usage_meter *meter)
{
    if (meter->code < 0 && !*meter->failure.text)
        log_error("%s; usage for invoices waits in memory, and saving is retried", meter->err.text);
    if (meter->code == 0 && *meter->failure.text)
        log_info("usage for invoices is being saved again");
    error_set(&meter->failure, "%s", meter->code < 0 ? meter->err.text : "");
    if (meter->code == 0)
        meter->dropped = meter_sum(meter->dropped, EXCHANGE(meter->write.dropped, 0));
    meter->file_bytes = meter->write.bytes;
    meter->loss = meter->file_loss;

    AUTO_JSON *warning = meter->dropped ? meter_warning(meter) : NULL;
    if (warning && log_throttle_pass(&meter->drop_throttle, clock_monotonic(), HOUR))
        log_error("%s", json_string_value(warning));
}

static void release_reads(struct usage_meter *meter, int which)
{
    AUTO_FREE struct meter_read **reads = TAKE(meter->waiting[which]);
    size_t count = EXCHANGE(meter->waiting_count[which], 0);

    for (size_t i = 0; i < count; i++) {
        if (meter->code < 0)
            reads[i]->done(reads[i], -EIO, &meter->failure);
        else
            start_read(meter, reads[i]);
    }
}

static void on_saved(void *context)
{
    struct usage_meter *meter = context;

    note_result(meter);
    if (meter->code == 0 && meter->listener.saved && meter->write.wants_totals)
        meter->listener.saved(meter->listener.context, EXCHANGE(meter->write.rows, METER_ROWS));
    else if (meter->code == 0)
        meter_rows_clear(&meter->write.rows);
    release_reads(meter, FOR_THIS_SAVE);
    if (meter->code < 0)
        release_reads(meter, FOR_NEXT_SAVE);
    meter->is_saving = false;
    if (meter->waiting_count[FOR_NEXT_SAVE] > 0)
        meter_save(meter);
}

/* Rows that failed to be saved are tried again first, and reads then wait for one save more. */
void meter_save(struct usage_meter *meter)
{
    if (EXCHANGE(meter->is_saving, true))
        return;
    if (meter->write.rows.map.count == 0) {
        meter->write.rows = EXCHANGE(meter->unsaved, METER_ROWS);
        meter->waiting[FOR_THIS_SAVE] = TAKE(meter->waiting[FOR_NEXT_SAVE]);
        meter->waiting_count[FOR_THIS_SAVE] = EXCHANGE(meter->waiting_count[FOR_NEXT_SAVE], 0);
    }
    meter->write.now = clock_wall() / SECOND;
    meter->write.budget = FILE_BUDGETS * meter->budget;
    meter->write.wants_totals = meter->listener.saved;
    worker_submit(meter->worker, write_file, on_saved, meter);
}

json_t *meter_warning(const struct usage_meter *meter)
{
    if (meter->dropped)
        return json_printf("%s units of unlisted customers' usage were not recorded, for lack of "
                           "room; raise memory.requests",
                           count_words(meter->dropped).text);
    return *meter->loss.text ? json_of_string(meter->loss.text) : NULL;
}

void meter_status(const struct usage_meter *meter, json_t *status, json_t *problems)
{
    json_t *counts = json_object();

    json_set_count(counts, "bytes", meter->file_bytes);
    json_set_count(counts, "max_bytes", FILE_BUDGETS * meter->budget);
    json_set_count(counts, "dropped", meter->dropped);
    json_object_set_new(status, "meter", counts);
    json_array_append_new(problems, meter_warning(meter));
    if (*meter->failure.text)
        json_array_append_new(problems, json_of_string(meter->failure.text));
}
