/* A durable key-value table in ledger.db, for bans and changes of tier. Writes are queued, and
 * flushed in the background. */
#pragma once

#include "base/json.h"
#include "base/worker.h"
#include "limit/timeline.h"
#include "store/waiter.h"

struct ledger_row {
    const char *kind;
    const char *name;  /* one row of a kind has this name */
    const char *value; /* NULL erases the row */
    nanos until;       /* on the timeline, or NEVER */
};

struct ledger;

/* Who keeps the rows in memory. */
struct ledger_owner {
    /* Gets each saved row, and returns false if it makes no sense. */
    bool (*take)(void *context, const struct ledger_row *row);
    /* Puts every row again, since the file has been removed or replaced. */
    void (*put_all)(void *context);
    void *context;
};

int ledger_open(const char *directory, const struct timeline *timeline, struct worker *worker,
                struct ledger_owner owner, struct ledger **ledger, struct error *err);

/* Queues a copy for the next flush. */
void ledger_put(struct ledger *ledger, const struct ledger_row *row);

/*
 * Writes what is queued in the background, then calls `done`, if given, on the event loop. What
 * cannot be written stays queued.
 */
void ledger_flush(struct ledger *ledger, save_done *done, void *context);

void ledger_report(const struct ledger *ledger, json_t *problems);

/* For a hand-over, while the worker is idle. Rows stay queued until the file is reclaimed. */
void ledger_release(struct ledger *ledger);
void ledger_reclaim(struct ledger *ledger);
/* Visits the queued rows, oldest first. */
void ledger_visit_queued(const struct ledger *ledger,
                         void (*visit)(void *context, const struct ledger_row *row), void *context);

/* Flushes, and waits for that. */
void ledger_close(struct ledger *ledger);
