/*
 * A file of the state directory, in SQLite. One thread at a time may use it, and one process.
 *
 * Functions fail with -EBADMSG for a damaged file and -ENOSPC for a full disk.
 */
#pragma once

#include <sqlite3.h>
#include <sys/stat.h>

#include "base/json.h"
#include "base/text.h"

struct database_format {
    const char *name; /* of the file */
    const char *schema;
    int version; /* the one that is written */
};

struct database {
    sqlite3 *connection;
    char *path;
    const struct database_format *format;
    int version;          /* of the file as it now is, or 0 */
    bool is_blank;        /* nothing has been written yet */
    char *damaged_path;   /* where it was set aside, or NULL */
    struct stat left[2];  /* the file and its write-ahead log, as the last transaction left them */
    struct error failure; /* empty while writes reach the file; only the event loop uses it */
    struct error loss;    /* empty, or why the file had to be set aside */
};

DEFINE_CLEANUP(sqlite3_stmt *, sqlite3_finalize)
#define AUTO_STATEMENT CLEANUP(sqlite3_finalize_cleanup)

/*
 * Opens the file and has `load` read it unless it is blank. A damaged file is logged and kept
 * under another name, and a blank one takes its place; what `load` had read by then stands. A file
 * of a newer version, or one that another daemon has open, is an error.
 */
int database_open(struct database *database, const char *directory,
                  const struct database_format *format,
                  int (*load)(void *context, struct error *err), void *context, struct error *err);
/* Also after a failed open. */
void database_close(struct database *database);

/* Lets another daemon open the file. If that has changed it by the time that it is reclaimed, the
 * next transaction fails with -ESTALE. */
void database_release(void *database); /* a job for the worker */
void database_reclaim(struct database *database);

/* The first transaction makes the tables, or must migrate all that an older version wrote. A commit
 * has reached the disk when it returns.
 *
 * Either fails with -ESTALE if somebody has removed, replaced or written to the file. What was
 * found is then set aside, and all must be written again to the blank file that takes its place. */
int database_begin(struct database *database, struct error *err);
int database_commit(struct database *database, struct error *err);
void database_roll_back(struct database *database);

/* Between transactions: whether the next one would fail in that way. */
bool database_is_displaced(const struct database *database);

int database_prepare(struct database *database, const char *sql, sqlite3_stmt **statement,
                     struct error *err);
/* Returns 1 for a row. At the end it returns 0, and the statement is ready to run again. */
int database_step(struct database *database, sqlite3_stmt *statement, struct error *err);

/* Prepares and runs a statement without parameters, up to its first row. */
int database_query(struct database *database, const char *sql, sqlite3_stmt **statement,
                   struct error *err);

/* Runs a statement whose one parameter is `number`. */
int database_run(struct database *database, const char *sql, int64_t number, struct error *err);

/* "" for NULL. */
static inline const char *column_text(sqlite3_stmt *row, int column)
{
    return (const char *)sqlite3_column_text(row, column) ?: "";
}

/* Damage that reading does not meet, as in the list of free pages, would make each save fail. */
int database_check_structure(struct database *database, struct error *err);

/* On the event loop: takes the result of a write, and logs a change between failing and working. */
void database_note_write(struct database *database, int code, const struct error *err);
/* Appends a sentence to `problems` for each thing that is or went wrong. */
void database_report(const struct database *database, json_t *problems);
