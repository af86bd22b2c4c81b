/*
 * Keeps a memory store in usage.db, without holding its thread up.
 *
 * The file is a journal. Each round adds the entries that changed or went, copied a slice at a time
 * on the event loop and written in the background, in one transaction. Once the journal is several
 * times the size of what is live, a round writes everything and drops what came before.
 */
#pragma once

#include "base/json.h"
#include "base/worker.h"
#include "limit/timeline.h"
#include "store/memory.h"
#include "store/records.h"
#include "store/waiter.h"

struct journal_writer;

/* Loads the usage, the seed and the timeline. All three of these must outlive the writer. */
int journal_writer_open(const char *directory, struct memory_store *memory,
                        struct timeline *timeline, struct worker *worker,
                        struct journal_writer **writer, struct error *err);

/* Starts a round, unless one is under way or nothing has changed. */
void journal_writer_save(struct journal_writer *writer);

/* Calls `done`, possibly at once, when every change so far is on the disk or cannot be. */
void journal_writer_flush(struct journal_writer *writer, save_done *done, void *context);

/* Whether the file has every change so far. */
bool journal_writer_is_current(const struct journal_writer *writer);

/* Has the next round write every entry, unless one is under way. */
void journal_writer_rewrite(struct journal_writer *writer);

void journal_writer_report(const struct journal_writer *writer, json_t *problems);

/* For a hand-over, while the worker is idle. Nothing is saved until the file is reclaimed. */
void journal_writer_release(struct journal_writer *writer);
void journal_writer_reclaim(struct journal_writer *writer);
/* Adds what the file lacks. */
void journal_writer_add_unsaved(const struct journal_writer *writer, struct records *records);

/* Saves what is left, and waits for that. */
void journal_writer_close(struct journal_writer *writer);
