/* The interface to where usage is kept, in memory or in Redis. A transaction checks every limit of
 * a request, then charges all of them or none. */
#pragma once

#include "limit/limit.h"

/* Eviction priority: when memory is full, keys with these flags are evicted later. */
enum priority {
    PRIORITY_LIMITED = 1, /* it has been refused */
    PRIORITY_LISTED = 2,  /* it is a listed customer's */
};

struct outcome {
    bool fits;
    bool is_charged;
    bool is_local;   /* a fleet's daemon has decided it without Redis */
    bool is_assumed; /* it does not fit only because the store cannot tell, or tickets are open */
    bool is_late;    /* or only because its turn, in all its leaky buckets, is too far off */
    uint64_t remaining; /* after the charge, if that was made; 0 while blocked */
    uint64_t excess;    /* in use beyond the capacity, as after a late charge */
    nanos reset;        /* until the allowance is whole again and any block is over */
    nanos wait;         /* until it would fit, or NEVER; 0 if it does */
    nanos delay;        /* if it fits a leaky bucket: until its turn in them all */
};

/* What a charge does with its cost, which must fit in any case. */
enum charge_kind {
    CHARGE_TAKES,
    CHARGE_TESTS, /* takes nothing */
    CHARGE_LOOKS, /* nor starts a block */
};

/* One limit's part in a transaction. */
struct charge {
    uint64_t id;  /* of the limit's name and the key together; not twice in a transaction */
    uint64_t key; /* of the key alone, for a store that places a client's limits together */
    const struct allowance *allowance;
    uint64_t cost;  /* 0 charges nothing, starts no block and has no delay */
    nanos block;    /* how long going over the limit keeps the key refused, or 0 */
    nanos max_wait; /* a longer delay does not fit, but starts no block */
    unsigned priority;
    /* Holds no other charge up, and is made only if every charge, dry or not, fits. */
    bool dry_run;
    uint8_t kind;
    bool has_ticket;    /* so a settlement, on any daemon, may make room at any moment */
    uint32_t slot_hint; /* the memory store's: where the entry may be, plus 1 */
    struct outcome outcome;
    nanos decided_at; /* a remote store's, on its own clock */
};

static inline bool charge_takes(const struct charge *charge)
{
    return charge->kind == CHARGE_TAKES && charge->cost > 0;
}

/* Usage that Redis may have under another id than its own. Both are with their hash tags. */
struct move {
    uint64_t from, to;
    const struct allowance *allowance;
    nanos block;
};

struct transaction {
    struct charge *charges;
    size_t count;
    struct moment moment;
    bool only_looks; /* says what would fit, but charges nothing and starts no block */
    /* Called once from the event loop, with every outcome filled in, after STORE_PENDING. */
    void (*done)(struct transaction *transaction);
    bool is_refused;    /* whatever the outcomes, so they may be a second old */
    struct move *moves; /* to be made first */
    size_t move_count;
};

/* The right to make one adjustment: a bit, in a set that lapses. */
struct claim {
    uint64_t set; /* 0 for an adjustment that needs no claim */
    uint32_t bit;
    uint32_t expires; /* in seconds, on the store's clock */
};

/* Changes a key's usage after the decision, whether or not the result fits. */
struct adjustment {
    uint64_t id, key; /* as in a charge */
    struct allowance allowance;
    int64_t change;
    nanos at; /* for a refund: see usage_refund */
    struct claim claim;
    bool is_local; /* as in the charge's outcome */
    bool is_made;  /* the answer: false if its claim was used up or has lapsed */
};

struct settlement {
    struct adjustment *adjustments;
    size_t count;
    struct moment moment;
    /* Nothing is done unless the store signed these bytes, for the first adjustment's id. With no
     * bytes, the adjustments are the engine's own. */
    struct text bytes;
    uint64_t signature;
    enum { SETTLEMENT_DONE, SETTLEMENT_FORGED, SETTLEMENT_UNVERIFIED } result;
    /* Called once from the event loop, after STORE_PENDING. */
    void (*done)(struct settlement *settlement);
};

#define STORE_PENDING 1

enum { STORE_SEED_BYTES = 16 };

/* The first member of each kind of store. */
struct store {
    /* Returns 0 with the outcomes filled in, or STORE_PENDING. It never fails. */
    int (*transact)(struct store *store, struct transaction *transaction);
    /* The same for a settlement. */
    int (*settle)(struct store *store, struct settlement *settlement);
    /* These two are for a charge with a ticket that has just been decided. */
    struct claim (*open_claim)(struct store *store, uint64_t id, nanos lifetime, nanos now);
    uint64_t (*sign)(struct store *store, uint64_t id, struct text bytes);
    /* Drops a key's usage and block. */
    void (*forget)(struct store *store, uint64_t id, uint64_t key);
    /* Keys the hash that makes ids, so whoever shares usage must share this. */
    unsigned char seed[STORE_SEED_BYTES];
};
