/* The store of one machine. It always answers at once. */
#pragma once

#include "store/entries.h"

struct memory_store {
    struct store store;
    struct entries entries;
    struct pending_usage *pending; /* scratch, one for each charge of a transaction */
    size_t pending_room;
};

/* Starts empty, with a random seed. */
void memory_store_init(struct memory_store *memory, size_t budget);
void memory_store_clear(struct memory_store *memory);
