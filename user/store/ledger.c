#include "store/ledger.h"

#include <sys/queue.h>

#include "base/address.h"
#include "base/hash.h"
#include "base/map.h"
#include "store/database.h"

static const char schema[] =
    "CREATE TABLE facts (kind TEXT, name TEXT, value TEXT, until INTEGER, checksum INTEGER,"
    "                    PRIMARY KEY (kind, name)) WITHOUT ROWID;"
    "CREATE INDEX facts_by_end ON facts (until)";
static const struct database_format format = {"ledger.db", schema, 2};

struct queued_row {
    struct ledger_row row;
    STAILQ_ENTRY(queued_row) link;
    char texts[];
};

struct batch {
    STAILQ_HEAD(, queued_row) rows;
    struct waiter *waiters;
    size_t waiter_count;
    bool is_wanted;
};

struct ledger {
    struct database database;
    const struct timeline *timeline;
    struct worker *worker;
    struct ledger_owner owner;
    struct batch next, writing;
    bool is_released;
    bool is_writing; /* the background thread then owns `writing` and what follows */
    nanos now;
    int code;
    struct error err;
};

static int64_t checksum(const struct ledger_row *row)
{
    uint64_t sum = hash_join(hash_stable(text_of(row->kind)), hash_stable(text_of(row->name)));

    return (int64_t)hash_join(hash_join(sum, hash_stable(text_of(row->value))),
                              (uint64_t)row->until);
}

/* In version 1 a prefix had one ban, whose value was its owner, and might be NAT64's. */
static bool load_row(struct ledger *ledger, struct ledger_row row)
{
    AUTO_FREE char *name = NULL;

    if (ledger->database.version == 1 && strcmp(row.kind, "ban") == 0) {
        struct prefix prefix;
        struct error ignored;

        if (prefix_parse(text_of(row.name), &prefix, &ignored) < 0)
            return false;
        ledger_put(ledger, &(struct ledger_row){row.kind, row.name, NULL, row.until});
        name = xasprintf("%s %s", prefix_words(prefix).text, row.value);
        row = (struct ledger_row){row.kind, name, "", row.until};
    }
    if (!ledger->owner.take(ledger->owner.context, &row))
        return false;
    ledger_put(ledger, &row);
    return true;
}

/* Reads on past a bad row, to keep as much as there is. */
static int load(void *context, struct error *err)
{
    struct ledger *ledger = context;
    AUTO_STATEMENT sqlite3_stmt *query = NULL;
    bool intact = true;
    int found;

    TRY(database_prepare(&ledger->database, "SELECT kind, name, value, until, checksum FROM facts",
                         &query, err));
    while ((found = database_step(&ledger->database, query, err)) > 0) {
        struct ledger_row row = {column_text(query, 0), column_text(query, 1),
                                 column_text(query, 2), sqlite3_column_int64(query, 3)};

        if (checksum(&row) != sqlite3_column_int64(query, 4) || !load_row(ledger, row))
            intact = false;
    }
    TRY(found);
    return intact ? 0 : fail(err, -EBADMSG, "a row has the wrong checksum or makes no sense");
}

static void drop_rows(struct batch *batch)
{
    for (struct queued_row *next = STAILQ_FIRST(&batch->rows); next;)
        free(EXCHANGE(next, STAILQ_NEXT(next, link)));
    STAILQ_INIT(&batch->rows);
}

static void ledger_free(struct ledger *ledger)
{
    drop_rows(&ledger->next);
    database_close(&ledger->database);
    free(ledger);
}

DEFINE_CLEANUP(struct ledger *, ledger_free)

int ledger_open(const char *directory, const struct timeline *timeline, struct worker *worker,
                struct ledger_owner owner, struct ledger **out, struct error *err)
{
    CLEANUP(ledger_free_cleanup) struct ledger *ledger = xcalloc(1, sizeof *ledger);

    *ledger = (struct ledger){.timeline = timeline, .worker = worker, .owner = owner};
    STAILQ_INIT(&ledger->next.rows);
    STAILQ_INIT(&ledger->writing.rows);
    TRY(database_open(&ledger->database, directory, &format, load, ledger, err));
    /* What was read is queued in case the file has had to be replaced, or is of an older version.
     */
    if (ledger->database.version == format.version)
        drop_rows(&ledger->next);
    *out = TAKE(ledger);
    return 0;
}

void ledger_put(struct ledger *ledger, const struct ledger_row *row)
{
    const char *value = row->value ?: "";
    size_t size = strlen(row->kind) + strlen(row->name) + strlen(value) + 3;
    struct queued_row *queued = xcalloc(1, sizeof *queued + size);
    char *name = stpcpy(queued->texts, row->kind) + 1, *copy = stpcpy(name, row->name) + 1;

    stpcpy(copy, value);
    queued->row = (struct ledger_row){queued->texts, name, row->value ? copy : NULL, row->until};
    STAILQ_INSERT_TAIL(&ledger->next.rows, queued, link);
}

/* A row is erased by making it one that has ended. */
static int write_rows(struct ledger *ledger, struct error *err)
{
    struct database *database = &ledger->database;
    AUTO_STATEMENT sqlite3_stmt *put = NULL;
    const struct queued_row *queued;

    TRY(database_begin(database, err));
    /* Rows land all over the file, which the usual small cache would read again and again. */
    sqlite3_exec(database->connection, "PRAGMA cache_size = -16384", NULL, NULL, NULL);
    TRY(database_prepare(database, "REPLACE INTO facts VALUES (?, ?, ?, ?, ?)", &put, err));
    STAILQ_FOREACH (queued, &ledger->writing.rows, link) {
        const struct ledger_row *row = &queued->row;

        sqlite3_bind_text(put, 1, row->kind, -1, SQLITE_STATIC);
        sqlite3_bind_text(put, 2, row->name, -1, SQLITE_STATIC);
        sqlite3_bind_text(put, 3, row->value, -1, SQLITE_STATIC);
        sqlite3_bind_int64(put, 4, row->value ? row->until : 0);
        sqlite3_bind_int64(put, 5, row->value ? checksum(row) : 0);
        TRY(database_step(database, put, err));
    }
    TRY(database_run(database, "DELETE FROM facts WHERE until <= ?", ledger->now, err));
    return database_commit(database, err);
}

struct newest_row {
    struct map_item item;
    const struct queued_row *queued;
};

static uint64_t id_of(const struct ledger_row *row)
{
    return hash_text(text_of(row->name), hash_text(text_of(row->kind), 0));
}

/* Whether the file may have a row of this name. */
static bool may_hold(struct ledger *ledger, const struct ledger_row *row)
{
    AUTO_STATEMENT sqlite3_stmt *query = NULL;
    struct error ignored;

    if (ledger->database.is_blank || !ledger->database.connection)
        return false;
    if (database_prepare(&ledger->database, "SELECT 1 FROM facts WHERE kind = ? AND name = ?",
                         &query, &ignored) < 0)
        return true;
    sqlite3_bind_text(query, 1, row->kind, -1, SQLITE_STATIC);
    sqlite3_bind_text(query, 2, row->name, -1, SQLITE_STATIC);
    return database_step(&ledger->database, query, &ignored) != 0;
}

/* Bounds the queue while nothing can be written. A row that has ended has to stay if the file has
 * an older one, which may not have. */
static void drop_needless_rows(struct ledger *ledger)
{
    struct batch *batch = &ledger->writing;
    struct map newest = MAP_OF(struct newest_row);
    struct queued_row *next;

    STAILQ_FOREACH (next, &batch->rows, link)
        ((struct newest_row *)map_obtain(&newest, id_of(&next->row)))->queued = next;
    next = STAILQ_FIRST(&batch->rows);
    STAILQ_INIT(&batch->rows);
    while (next) {
        struct queued_row *queued = EXCHANGE(next, STAILQ_NEXT(next, link));
        const struct ledger_row *row = &queued->row;

        if (((struct newest_row *)map_obtain(&newest, id_of(row)))->queued == queued &&
            ((row->value && row->until > ledger->now) || may_hold(ledger, row)))
            STAILQ_INSERT_TAIL(&batch->rows, queued, link);
        else
            free(queued);
    }
    map_clear(&newest);
}

/* With nothing to write, it only sees that the file is still in its place. */
static void write_batch(void *context)
{
    struct ledger *ledger = context;

    if (STAILQ_EMPTY(&ledger->writing.rows) && !database_is_displaced(&ledger->database)) {
        ledger->code = 0;
        return;
    }
    ledger->code = write_rows(ledger, &ledger->err);
    if (ledger->code < 0)
        database_roll_back(&ledger->database);
    if (ledger->code < 0 && ledger->code != -ESTALE)
        drop_needless_rows(ledger);
    else
        drop_rows(&ledger->writing);
    if (ledger->database.connection)
        sqlite3_db_release_memory(ledger->database.connection);
}

static void on_written(void *context);

/* Rows that failed to be written are still in `writing`, ahead of the new ones. */
static void start_batch(struct ledger *ledger)
{
    STAILQ_CONCAT(&ledger->writing.rows, &ledger->next.rows);
    ledger->writing.waiters = TAKE(ledger->next.waiters);
    ledger->writing.waiter_count = EXCHANGE(ledger->next.waiter_count, 0);
    ledger->next.is_wanted = false;
    ledger->is_writing = true;
    ledger->now = ledger->timeline->moment.now;
    worker_submit(ledger->worker, write_batch, on_written, ledger);
}

static void on_written(void *context)
{
    struct ledger *ledger = context;
    AUTO_FREE struct waiter *waiters = ledger->writing.waiters;

    database_note_write(&ledger->database, ledger->code, &ledger->err);
    if (ledger->code == -ESTALE) {
        ledger->owner.put_all(ledger->owner.context);
        ledger->next.is_wanted = true;
    }
    for (size_t i = 0; i < ledger->writing.waiter_count; i++) {
        if (ledger->code == -ESTALE)
            *APPEND(ledger->next.waiters, ledger->next.waiter_count) = waiters[i];
        else
            waiters[i].done(waiters[i].context, ledger->code, &ledger->err);
    }
    ledger->is_writing = false;
    if (ledger->next.is_wanted)
        start_batch(ledger);
}

void ledger_flush(struct ledger *ledger, save_done *done, void *context)
{
    struct batch *next = &ledger->next;

    if (done)
        *APPEND(next->waiters, next->waiter_count) = (struct waiter){done, context};
    next->is_wanted = true;
    if (!ledger->is_writing && !ledger->is_released)
        start_batch(ledger);
}

void ledger_report(const struct ledger *ledger, json_t *problems)
{
    database_report(&ledger->database, problems);
}

void ledger_release(struct ledger *ledger)
{
    ledger->is_released = true;
    worker_submit(ledger->worker, database_release, NULL, &ledger->database);
}

void ledger_reclaim(struct ledger *ledger)
{
    ledger->is_released = false;
    database_reclaim(&ledger->database);
}

void ledger_visit_queued(const struct ledger *ledger,
                         void (*visit)(void *context, const struct ledger_row *row), void *context)
{
    const struct queued_row *queued;

    STAILQ_FOREACH (queued, &ledger->writing.rows, link)
        visit(context, &queued->row);
    STAILQ_FOREACH (queued, &ledger->next.rows, link)
        visit(context, &queued->row);
}

void ledger_close(struct ledger *ledger)
{
    ledger_flush(ledger, NULL, NULL);
    worker_drain(ledger->worker);
    drop_rows(&ledger->writing);
    ledger_free(ledger);
}
