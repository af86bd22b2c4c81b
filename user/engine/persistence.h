/*
 * Keeps an engine in the state directory: usage in usage.db (store/journal_writer.h), and bans,
 * changes of tier and the fleet's replica in ledger.db (store/ledger.h).
 */
#pragma once

#include "base/message.h"
#include "store/ledger.h"

struct engine;
struct persistence;

/* Loads it all into a new engine, and from then on queues each change to be saved. */
int persistence_open(struct engine *engine, const char *directory, struct event_base *base,
                     struct persistence **persistence, struct error *err);
/* Saves what is left. Free the engine afterwards. */
void persistence_close(struct persistence *persistence);

/* Starts to write what has changed, in the background. */
void persistence_save(struct persistence *persistence);

/* Call it whenever the engine may have been given another store, so that usage follows. */
void persistence_note_store(struct persistence *persistence);

/* Calls `done` once every ban and change of tier so far is on the disk, or cannot be. */
void persistence_confirm(struct persistence *persistence, save_done *done, void *context);
/* The same, and for all usage too. */
void persistence_confirm_usage(struct persistence *persistence, save_done *done, void *context);

/* For a hand-over. Saves, and lets go of the files: call it until it returns true. Changes then
 * stay in memory, until they are exported or the files are reclaimed. */
bool persistence_release(struct persistence *persistence);
void persistence_reclaim(struct persistence *persistence);
void persistence_export(const struct persistence *persistence, struct ipc_message *message);
/* For the engine that has since loaded the files. */
void persistence_import(struct persistence *persistence, const struct ipc_message *message);

/* Adds "saved", and "problems": a sentence for each thing that is or went wrong with the files. */
void persistence_status(const struct persistence *persistence, json_t *store);
