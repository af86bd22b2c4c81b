/* The store of a single machine, and a fleet's cache. It always answers at once. */
#pragma once

#include "store/claims.h"
#include "store/turns.h"

struct memory_store {
    struct store store;
    struct entries entries;
    struct turns turns;
    struct claim_issuer claims;
    size_t unswept;      /* bytes that were put in since the last transaction */
    size_t sweeps_above; /* transactions sweep only while the entries take more bytes */
};

/* Starts empty, with a random seed. */
void memory_store_init(struct memory_store *memory, size_t budget);
void memory_store_clear(struct memory_store *memory);

/* Replaces a key's usage with another store's, taking over what `usage` owns. */
void memory_store_put(struct memory_store *memory, uint64_t id, const struct allowance *allowance,
                      struct usage usage);
/* The same for the block of a charge's key. */
void memory_store_put_block(struct memory_store *memory, const struct charge *charge, nanos until,
                            nanos now);

bool memory_store_is_blocked(struct memory_store *memory, const struct charge *charge, nanos now);
nanos memory_store_block_left(struct memory_store *memory, uint64_t id, nanos now);
/* Whether an entry is a limit's block, and if so of which id. */
bool memory_store_is_block(const struct memory_store *memory, const struct entry *entry,
                           uint64_t *id);

/* Whether it has any usage or a block. */
bool memory_store_is_in_use(struct memory_store *memory, uint64_t id, nanos now);
/* Gives a key's usage, priority and block to another id. */
void memory_store_move(struct memory_store *memory, uint64_t from, uint64_t to);
