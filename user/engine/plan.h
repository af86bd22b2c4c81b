/*
 * A plan is what a batch needs from the store: which limits its requests meet, under which keys.
 * Outside the engine it is read-only, and explains a decision.
 */
#pragma once

#include "base/buffer.h"
#include "engine/key.h"

/* What the lists and bans say of a request's address. */
enum admission {
    ADMISSION_OPEN,
    ADMISSION_ALLOWED,
    ADMISSION_DENIED,
    ADMISSION_BANNED,
};

/* One request meets one limit: with the path in its key, once for each reading that it matches. */
struct limit_check {
    const struct request_limit *limit; /* NULL for a throttle */
    uint32_t charge;                   /* its position, or NO_CHARGE when unlimited */
    bool lacks_key;
    uint8_t reading;      /* of the path */
    bool replaces_limits; /* its throttle does */
    bool is_shared;       /* an earlier request of the batch has the same charge */
    bool has_rollback;    /* the next charge keeps the real usage going during a trial */
    /* These two are set if the limit gives tickets. */
    int8_t cost_slot; /* of the attribute that gives the cost, or NO_SLOT */
    uint32_t guard;   /* the position of a second charge, or NO_CHARGE: see engine/costs.h */
};

#define NO_CHARGE UINT32_MAX

struct planned_request {
    ip_address address;
    bool has_address;
    bool is_free; /* it only looks */
    int tier;
    enum admission admission;
    nanos banned_for;
    size_t first_check, end_check; /* in the order of their limits */
    struct allowance throttle;
};

struct named_key {
    uint64_t id;
    struct words words; /* safe to show */
};

struct plan {
    struct transaction transaction;
    struct limit_check *checks;
    size_t check_count, check_room, charge_room;
    size_t count;
    bool is_peek;
    bool has_costs;         /* some charge is not simply its request's cost */
    bool has_tickets;       /* some limit gives them */
    uint32_t weight;        /* above 0 if the observer has sampled it */
    struct named_key *keys; /* then: each check's key */
    /* Of the last request. Valid while its attributes are, until the context is used again. */
    const struct subject *subject;
    struct engine *engine;
    struct policy *policy;       /* held only while the store is pending */
    struct policy *rollback;     /* the same; may be NULL */
    struct request_batch *batch; /* NULL once cancelled */
    struct plan *next_spare;
    const struct request *prefetched_for; /* NULL unless it is built and waiting for this one */
    uint64_t bans_earned;                 /* the engine's count at that time */
    struct store *store;
    struct adjustment *adjustments; /* what reports and refunds change */
    size_t adjustment_count;
    struct buffer ticket;
    struct metered_use *metered; /* with `has_costs`: see engine/metering.h */
    size_t metered_count, metered_room;
    struct buffer metered_keys;
    struct planned_request requests[BATCH_MAX_REQUESTS];
};

ALWAYS_INLINE void *plan_room(void *array, size_t *room, size_t count, size_t size)
{
    if (!UNLIKELY(count >= *room))
        return array;
    *room = 2 * count + 8;
    return xreallocarray(array, *room, size);
}

/* Others may move. */
ALWAYS_INLINE struct charge *plan_append_charge(struct plan *plan)
{
    struct transaction *transaction = &plan->transaction;

    transaction->charges = plan_room(transaction->charges, &plan->charge_room, transaction->count,
                                     sizeof(struct charge));
    return &transaction->charges[transaction->count++];
}

/* NULL when the check is unlimited. */
static inline const struct charge *plan_charge(const struct plan *plan,
                                               const struct limit_check *check)
{
    return check->charge == NO_CHARGE ? NULL : &plan->transaction.charges[check->charge];
}

/* These take a check of a limit, and need the plan's subject. */
static inline struct key plan_key(const struct plan *plan, const struct limit_check *check)
{
    struct key key = {check->limit, plan->subject, {0}};

    if (check->reading > 0)
        key.text = values_path(&plan->subject->values, check->reading);
    return key;
}

static inline uint64_t plan_key_hash(const struct plan *plan, const struct limit_check *check)
{
    struct key key = plan_key(plan, check);

    return check->charge == NO_CHARGE ? key_hash(&key, plan->store) : plan_charge(plan, check)->key;
}
