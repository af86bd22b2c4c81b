#include "store/meter_file.h"

#include <limits.h>

#include "base/hash.h"
#include "base/log.h"
#include "store/meter_spool.h"

/* It reads the whole file. */
enum { PURGE_SECONDS = 3600 };

static const char schema[] =
    "CREATE TABLE usage (name TEXT, origin INTEGER, charged INTEGER, refunded INTEGER,"
    "                    kept_until INTEGER, PRIMARY KEY (name, origin)) WITHOUT ROWID;"
    "CREATE TABLE spools (name TEXT PRIMARY KEY) WITHOUT ROWID;"
    "CREATE TABLE identity (token INTEGER); INSERT INTO identity VALUES (random())";
static const struct database_format format = {"meter.db", schema, 1};

#define ADD_COUNTS "charged = min(charged + ?3, ?6), refunded = min(refunded + ?4, ?6)"
#define OWN_ROW "name = ?1 AND origin = ?2"

static int check(void *database, struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *tables = NULL;

    TRY(database_check_structure(database, err));
    return database_prepare(database,
                            "SELECT name, origin, charged, refunded, kept_until, token FROM usage, "
                            "identity, (SELECT name AS spool FROM spools)",
                            &tables, err);
}

static int open_file(struct meter_file *file, struct error *err)
{
    if (file->is_released)
        return fail(err, -EAGAIN, "another daemon is taking over");
    if (file->is_open)
        return 0;
    database_close(&file->database);
    TRY(database_open(&file->database, file->directory, &format, check, &file->database, err));
    file->is_open = true;
    return 0;
}

static int query_number(struct database *database, const char *sql, uint64_t *number,
                        struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *query = NULL;

    TRY(database_query(database, sql, &query, err));
    *number = (uint64_t)sqlite3_column_int64(query, 0);
    return 0;
}

/* A copy of the state directory, as in a machine's image, must not count as the same origin. */
static int find_origin(struct database *database, uint64_t *origin, struct error *err)
{
    char host[HOST_NAME_MAX + 1] = "";

    TRY(query_number(database, "SELECT token FROM identity", origin, err));
    gethostname(host, sizeof host - 1);
    *origin = hash_join(hash_join(*origin, hash_stable(text_of(host))),
                        hash_stable(text_of(database->path))) >>
              1;
    return 0;
}

static int by_name(const void *a, const void *b, void *rows)
{
    return strcmp(meter_rows_name(rows, *(struct meter_row *const *)a),
                  meter_rows_name(rows, *(struct meter_row *const *)b));
}

/* In this order, each page of the file is read and written once. */
static struct meter_row **sorted_rows(struct meter_rows *rows)
{
    struct meter_row **sorted = xcalloc(rows->map.count + 1, sizeof(struct meter_row *));

    for (uint32_t slot = 0; slot < rows->map.count; slot++)
        sorted[slot] = map_at(&rows->map, slot);
    qsort_r(sorted, rows->map.count, sizeof(struct meter_row *), by_name, rows);
    return sorted;
}

static void bind_row(sqlite3_stmt *statement, const char *name, const struct meter_row *row)
{
    sqlite3_bind_text(statement, 1, name, -1, SQLITE_STATIC);
    sqlite3_bind_int64(statement, 2, (int64_t)row->origin);
}

static int add_rows(struct database *database, struct meter_write *write, struct meter_row **sorted,
                    struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *put = NULL, *update = NULL;
    uint64_t origin;

    TRY(find_origin(database, &origin, err));
    TRY(database_prepare(database,
                         "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5)"
                         " ON CONFLICT DO UPDATE SET " ADD_COUNTS,
                         &put, err));
    TRY(database_prepare(database, "UPDATE usage SET " ADD_COUNTS " WHERE " OWN_ROW, &update, err));
    for (; *sorted; sorted++) {
        struct meter_row *row = *sorted;
        const char *name = meter_rows_name(&write->rows, row);
        sqlite3_stmt *statement = row->item.tag || write->bytes < write->budget ? put : update;

        row->origin = origin;
        bind_row(statement, name, row);
        sqlite3_bind_int64(statement, 3, (int64_t)row->charged);
        sqlite3_bind_int64(statement, 4, (int64_t)row->refunded);
        sqlite3_bind_int64(statement, 5, meter_name_kept_until(name));
        sqlite3_bind_int64(statement, 6, METER_MAX_COUNT);
        TRY(database_step(database, statement, err));
        if (sqlite3_changes(database->connection) == 0)
            write->dropped = meter_sum(write->dropped, row->charged);
    }
    return 0;
}

static int purge(struct meter_file *file, int64_t now, struct error *err)
{
    if (now < file->next_purge)
        return 0;
    file->next_purge = now + PURGE_SECONDS;
    return database_run(&file->database, "DELETE FROM usage WHERE kept_until <= ?", now, err);
}

static int measure(struct database *database, uint64_t *bytes, struct error *err)
{
    return query_number(database,
                        "SELECT (page_count - freelist_count) * page_size"
                        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
                        bytes, err);
}

/* The file remembers each, in case it is never removed. */
static int take_spools(struct database *database, const glob_t *spools, struct meter_rows *rows,
                       struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *note = NULL;

    TRY(database_prepare(database, "INSERT OR IGNORE INTO spools VALUES (?)", &note, err));
    for (size_t i = 0; i < spools->gl_pathc; i++) {
        sqlite3_bind_text(note, 1, basename(spools->gl_pathv[i]), -1, SQLITE_STATIC);
        TRY(database_step(database, note, err));
        if (sqlite3_changes(database->connection) > 0)
            TRY(meter_spool_read(spools->gl_pathv[i], rows, err));
    }
    return 0;
}

static int add_all(struct meter_file *file, struct meter_write *write, const glob_t *spools,
                   struct meter_row ***sorted, struct error *err)
{
    struct database *database = &file->database;

    write->dropped = 0;
    TRY(database_begin(database, err));
    TRY(purge(file, write->now, err));
    TRY(take_spools(database, spools, &write->rows, err));
    TRY(measure(database, &write->bytes, err));
    *sorted = sorted_rows(&write->rows);
    TRY(add_rows(database, write, *sorted, err));
    TRY(measure(database, &write->bytes, err));
    return database_commit(database, err);
}

static void take_counts(sqlite3_stmt *query, struct meter_row *row)
{
    row->charged = meter_sum(0, (uint64_t)sqlite3_column_int64(query, 0));
    row->refunded = meter_sum(0, (uint64_t)sqlite3_column_int64(query, 1));
}

/* A row that cannot be read back is left with nothing, which no copy of it is less than. */
static void read_totals(struct database *database, struct meter_write *write,
                        struct meter_row **sorted)
{
    AUTO_STATEMENT sqlite3_stmt *query = NULL;
    struct error ignored;

    database_prepare(database, "SELECT charged, refunded FROM usage WHERE " OWN_ROW, &query,
                     &ignored);
    for (; *sorted; sorted++) {
        (*sorted)->charged = (*sorted)->refunded = 0;
        if (!query)
            continue;
        bind_row(query, meter_rows_name(&write->rows, *sorted), *sorted);
        if (database_step(database, query, &ignored) > 0)
            take_counts(query, *sorted);
        sqlite3_reset(query);
    }
}

/* If it fails, the spools' rows are taken out again. */
static int transact(struct meter_file *file, struct meter_write *write, const glob_t *spools,
                    struct error *err)
{
    AUTO_FREE struct meter_row **sorted = NULL;
    struct map *rows = &write->rows.map;
    size_t count = rows->count, names = write->rows.names.length;
    int code = add_all(file, write, spools, &sorted, err);

    if (code == 0 && write->wants_totals)
        read_totals(&file->database, write, sorted);
    if (code == 0)
        return 0;
    database_roll_back(&file->database);
    while (rows->count > count)
        map_remove(rows, map_at(rows, rows->count - 1));
    write->rows.names.length = names;
    return code;
}

int meter_file_write(struct meter_file *file, struct meter_write *write, struct error *err)
{
    if (file->is_released) {
        write->wants_totals = false;
        return write->rows.map.count > 0 ? meter_spool_write(file->directory, &write->rows, err)
                                         : 0;
    }

    CLEANUP(globfree) glob_t spools = meter_spools_find(file->directory);
    if (write->rows.map.count == 0 && spools.gl_pathc == 0)
        return 0;
    TRY(open_file(file, err));

    int code = transact(file, write, &spools, err);
    if (code == -ESTALE) {
        error_set(&file->database.loss, "%s, and the usage that it had is lost", err->text);
        log_error("%s", file->database.loss.text);
        code = transact(file, write, &spools, err);
    }
    for (size_t i = 0; i < spools.gl_pathc && code == 0; i++)
        unlink(spools.gl_pathv[i]);
    return code;
}

int meter_file_read(struct meter_file *file, struct meter_read *read, struct error *err)
{
    struct database *database = &file->database;
    AUTO_STATEMENT sqlite3_stmt *query = NULL;
    struct meter_row *row = NULL;
    size_t names = 0;
    int found;

    TRY(open_file(file, err));
    read->is_last = true;
    if (database->is_blank || !database->connection)
        return 0;
    TRY(database_prepare(database,
                         "SELECT charged, refunded, origin, name FROM usage"
                         " WHERE name > ? AND name < ? ORDER BY name",
                         &query, err));
    sqlite3_bind_text(query, 1, read->after, -1, SQLITE_STATIC);
    sqlite3_bind_text(query, 2, read->before, -1, SQLITE_STATIC);
    while ((found = database_step(database, query, err)) > 0) {
        const char *name = column_text(query, 3);

        names += !row || strcmp(name, meter_rows_name(&read->rows, row)) != 0;
        if (names > read->most)
            break;
        row = meter_rows_append(&read->rows, text_of(name));
        row->origin = (uint64_t)sqlite3_column_int64(query, 2);
        take_counts(query, row);
    }
    read->is_last = found == 0;
    return found < 0 ? found : 0;
}

void meter_file_release(struct meter_file *file, bool is_released)
{
    database_close(&file->database);
    file->is_open = false;
    file->is_released = is_released;
}

void meter_file_close(struct meter_file *file)
{
    database_close(&file->database);
    free(file->directory);
}
