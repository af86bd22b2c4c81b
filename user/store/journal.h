/*
 * The format of usage.db, and how it is read back, also when it is damaged.
 *
 * Each row of `journal` is a block (store/blocks.h) of records (store/records.h), and their numbers
 * have no gaps. A round of saving is one transaction. It begins and ends with a block that repeats
 * the table `clock`, since no record can be used without the seed.
 *
 * In version 1, a row was bare records with their `checksum` beside them.
 */
#pragma once

#include "limit/timeline.h"
#include "store/database.h"
#include "store/memory.h"

struct journal {
    struct database database;
    const unsigned char *seed;
    uint64_t first; /* of the blocks, as of the last commit */
    uint64_t last;  /* also of those that were rolled back, so that no number comes twice */
    uint64_t round_first;
    size_t loaded_bytes;
    /* When it was opened, it differed from what was loaded, or had an older format. */
    bool is_stale;
};

/* Loads the usage, the seed and the timeline. Close `database` afterwards, also after a failure. */
int journal_open(struct journal *journal, const char *directory, struct memory_store *memory,
                 struct timeline *timeline, struct error *err);

/* A round that rewrites drops all that came before. After a failure, roll `database` back. */
int journal_begin(struct journal *journal, bool rewrites, struct moment moment, struct error *err);
/* Adds `count` blocks, each of the records up to the next of `ends`. */
int journal_add(struct journal *journal, const char *records, const size_t *ends, size_t count,
                struct error *err);
int journal_commit(struct journal *journal, struct moment moment, struct error *err);
