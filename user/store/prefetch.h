/*
 * Loads the usage of charges into the processor's cache while later ones are being planned. A
 * look-up follows up to four pointers, so each step runs some charges behind the one before it.
 */
#pragma once

#include "store/entries.h"

enum {
    PREFETCH_STEPS = 4,
    /* Planning so many requests takes about as long as memory does to answer. */
    REQUESTS_A_STEP = 4,
    /* A processor has no more loads under way. */
    MOST_CHARGES_A_STEP = 16,
    PREFETCH_WINDOW = PREFETCH_STEPS * MOST_CHARGES_A_STEP,
};

/* Starts with only `map` set. No entry may be removed, nor charge moved, until it is finished. */
struct prefetcher {
    const struct map *map; /* of entries */
    size_t count;
    size_t lag;                              /* of one step behind the last, in charges */
    struct charge *charges[PREFETCH_WINDOW]; /* the latest, in a ring; NULL where there is none */
};

/* These set each charge's `slot_hint`. */
void prefetcher_add(struct prefetcher *prefetcher, const struct transaction *transaction);
void prefetcher_finish(struct prefetcher *prefetcher);
