#include "store/database.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"

enum { APPLICATION_ID = 0x52776972 }; /* "Rwir" */

/* Exclusive locking also spares the write-ahead log its shared-memory file. */
static const char settings[] = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL;"
                               "PRAGMA secure_delete = OFF; PRAGMA cache_size = -256;"
                               "PRAGMA journal_size_limit = 4000000; BEGIN EXCLUSIVE; ROLLBACK";

static int fail_sqlite(struct database *database, struct error *err)
{
    int result = sqlite3_errcode(database->connection);
    int number = sqlite3_system_errno(database->connection);

    switch (result) {
    case SQLITE_BUSY:
        return fail(err, -EBUSY,
                    "%s is in use by another daemon; give each its own with --state-dir",
                    database->path);
    case SQLITE_FULL:
        return fail(err, -ENOSPC, "cannot write %s: the disk is full", database->path);
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    case SQLITE_TOOBIG: /* a record that claims gigabytes */
    case SQLITE_ERROR:  /* such as a missing table */
        return fail(err, -EBADMSG, "%s", sqlite3_errmsg(database->connection));
    default:
        return fail(err, number == ENOSPC ? -ENOSPC : -EIO, "cannot use %s: %s", database->path,
                    number ? strerror(number) : sqlite3_errmsg(database->connection));
    }
}

static int execute(struct database *database, const char *sql, struct error *err)
{
    return sqlite3_exec(database->connection, sql, NULL, NULL, NULL) ? fail_sqlite(database, err)
                                                                     : 0;
}

int database_prepare(struct database *database, const char *sql, sqlite3_stmt **statement,
                     struct error *err)
{
    return sqlite3_prepare_v2(database->connection, sql, -1, statement, NULL)
               ? fail_sqlite(database, err)
               : 0;
}

int database_step(struct database *database, sqlite3_stmt *statement, struct error *err)
{
    int result = sqlite3_step(statement);

    if (result == SQLITE_ROW)
        return 1;
    result = result == SQLITE_DONE ? 0 : fail_sqlite(database, err);
    sqlite3_reset(statement);
    return result;
}

int database_query(struct database *database, const char *sql, sqlite3_stmt **statement,
                   struct error *err)
{
    TRY(database_prepare(database, sql, statement, err));
    return database_step(database, *statement, err);
}

int database_run(struct database *database, const char *sql, int64_t number, struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *statement = NULL;

    TRY(database_prepare(database, sql, &statement, err));
    sqlite3_bind_int64(statement, 1, number);
    return database_step(database, statement, err);
}

int database_check_structure(struct database *database, struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *row = NULL;

    TRY(database_query(database, "PRAGMA quick_check(1)", &row, err));
    return strcmp(column_text(row, 0), "ok") == 0
               ? 0
               : fail(err, -EBADMSG, "its pages do not fit together");
}

static int read_header(struct database *database, struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *header = NULL;

    TRY(database_query(database,
                       "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)"
                       " FROM pragma_application_id, pragma_user_version",
                       &header, err));

    int application = sqlite3_column_int(header, 0), version = sqlite3_column_int(header, 1);
    database->version = version;
    database->is_blank = !application && !version && sqlite3_column_int(header, 2) == 0;
    if (database->is_blank)
        return 0;
    if (application != APPLICATION_ID || version < 1)
        return fail(err, -EBADMSG, "it is not a Rateweir state file");
    if (version > database->format->version)
        return fail(err, -EPROTO,
                    "%s was written by a newer Rateweir (format %d; this one reads %d); upgrade, "
                    "or move the file away to start without it",
                    database->path, version, database->format->version);
    return 0;
}

/* SQLite would make the file readable by all. */
static int create_private(const char *path, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    return fd < 0 ? fail_errno(err, "cannot open %s", path) : 0;
}

static int connect_to(struct database *database, struct error *err)
{
    TRY(create_private(database->path, err));
    if (sqlite3_open(database->path, &database->connection))
        return fail_sqlite(database, err);
    /* Closing a file that turns out to be damaged must leave it as it was found. */
    sqlite3_db_config(database->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);

    /* Locking a blank file writes to it. On a full disk, that can wait for the first save. */
    int code = execute(database, settings, err);
    TRY(code == -ENOSPC ? 0 : code);
    return read_header(database, err);
}

static int move_aside(const struct database *database, const char *kept)
{
    AUTO_FREE char *log = xasprintf("%s-wal", database->path),
                   *kept_log = xasprintf("%s-wal", kept);

    if (rename(database->path, kept) && errno != ENOENT)
        return -1;
    return rename(log, kept_log) && errno != ENOENT ? -1 : 0;
}

static char *aside_path(const struct database *database, const char *why)
{
    return xasprintf("%s.%s-%lld", database->path, why, (long long)(clock_wall() / MILLISECOND));
}

static int set_aside(struct database *database, const char *cause, struct error *err)
{
    const char *kept = database->damaged_path = aside_path(database, "damaged");

    sqlite3_close(TAKE(database->connection));
    error_set(&database->loss, "%s was damaged (%s); it is kept as %s, and a new one is in use",
              database->path, cause, kept);
    if (move_aside(database, kept))
        return fail_errno(err, "%s is damaged, and cannot be moved aside", database->path);
    log_error("%s", database->loss.text);
    return 0;
}

/* One that is missing is all zeros. */
static void look_at_files(const struct database *database, struct stat files[2])
{
    AUTO_FREE char *log = xasprintf("%s-wal", database->path);

    files[0] = files[1] = (struct stat){0};
    stat(database->path, &files[0]);
    stat(log, &files[1]);
}

/* Within a transaction, only a removal or a replacement can be told from our own writes. */
static bool has_moved(const struct database *database, bool or_changed)
{
    struct stat found[2];

    look_at_files(database, found);
    for (size_t i = 0; i < COUNT_OF(found); i++) {
        const struct stat *left = &database->left[i];

        if (left->st_ino && (found[i].st_ino != left->st_ino || found[i].st_dev != left->st_dev))
            return true;
        if (or_changed && (found[i].st_size != left->st_size ||
                           nanos_of_timespec(found[i].st_mtim) != nanos_of_timespec(left->st_mtim)))
            return true;
    }
    return false;
}

bool database_is_displaced(const struct database *database)
{
    return !database->connection || has_moved(database, true);
}

static bool is_locked(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

    return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* Closing must not touch the files that now have our names. */
static void disconnect(struct database *database)
{
    if (database->connection)
        sqlite3_db_config(database->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_close(TAKE(database->connection));
}

static int reconnect(struct database *database, struct error *err)
{
    int code = connect_to(database, err);

    if (code < 0) {
        disconnect(database);
        return code;
    }
    sqlite3_db_config(database->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    look_at_files(database, database->left);
    return 0;
}

void database_release(void *context)
{
    struct database *database = context;

    if (database_is_displaced(database)) {
        disconnect(database);
        return;
    }
    sqlite3_close(TAKE(database->connection));
    look_at_files(database, database->left);
}

void database_reclaim(struct database *database)
{
    struct error ignored;

    if (!has_moved(database, true))
        reconnect(database, &ignored);
}

static int start_over(struct database *database, struct error *err)
{
    AUTO_FREE char *directory = path_directory(database->path);
    AUTO_FREE char *kept = aside_path(database, "replaced");
    struct stat found[2];

    disconnect(database);
    if (is_locked(database->path))
        return fail(err, -EBUSY, "%s has been replaced by another daemon's", database->path);
    TRY(directory_make(directory, 0700, err));
    look_at_files(database, found);

    bool has_content = found[0].st_size > 0 || found[1].st_size > 0;
    if (has_content && move_aside(database, kept))
        return fail_errno(err, "%s has been replaced, and cannot be moved aside", database->path);
    if (has_content)
        log_warning("what was found in the place of %s is kept as %s", database->path, kept);

    TRY(reconnect(database, err));
    return fail(err, -ESTALE, "%s was removed or replaced under the daemon", database->path);
}

int database_open(struct database *database, const char *directory,
                  const struct database_format *format,
                  int (*load)(void *context, struct error *err), void *context, struct error *err)
{
    *database =
        (struct database){.path = xasprintf("%s/%s", directory, format->name), .format = format};

    int code = connect_to(database, err);
    if (code == 0 && !database->is_blank)
        code = load(context, err);
    /* It has been opened for writing, so only its header can say so. */
    if (code == 0 && sqlite3_db_readonly(database->connection, "main"))
        code = fail(err, -EBADMSG, "its header forbids writing");
    if (code == -EBADMSG) {
        TRY(set_aside(database, err->text, err));
        code = connect_to(database, err);
    }
    TRY(code);
    sqlite3_db_config(database->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    look_at_files(database, database->left);
    return 0;
}

void database_close(struct database *database)
{
    sqlite3_close(TAKE(database->connection));
    free(TAKE(database->path));
    free(TAKE(database->damaged_path));
}

int database_begin(struct database *database, struct error *err)
{
    const struct database_format *format = database->format;

    if (database_is_displaced(database))
        return start_over(database, err);
    if (database->version == format->version)
        return execute(database, "BEGIN", err);

    AUTO_FREE char *sql =
        xasprintf("PRAGMA journal_mode = WAL; BEGIN; PRAGMA application_id = %d;"
                  "PRAGMA user_version = %d; %s",
                  APPLICATION_ID, format->version, database->is_blank ? format->schema : "");
    return execute(database, sql, err);
}

int database_commit(struct database *database, struct error *err)
{
    TRY(execute(database, "COMMIT", err));
    if (has_moved(database, false))
        return start_over(database, err);
    look_at_files(database, database->left);
    database->is_blank = false;
    database->version = database->format->version;
    return 0;
}

void database_roll_back(struct database *database)
{
    if (!database->connection)
        return;
    sqlite3_exec(database->connection, "ROLLBACK", NULL, NULL, NULL);
    if (!has_moved(database, false))
        look_at_files(database, database->left);
}

void database_note_write(struct database *database, int code, const struct error *err)
{
    if (code < 0 && !database->failure.text[0])
        log_error("%s; decisions go on, and saving is retried", err->text);
    if (code >= 0 && database->failure.text[0])
        log_info("%s is being saved again", database->path);
    error_set(&database->failure, "%s", code < 0 ? err->text : "");
}

void database_report(const struct database *database, json_t *problems)
{
    const char *texts[] = {database->loss.text, database->failure.text};

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (*texts[i])
            json_array_append_new(problems, json_of_string(texts[i]));
}
