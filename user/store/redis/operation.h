/* An operation is what the usage script does atomically, on one or more keys, and its answer. */
#pragma once

#include <sys/queue.h>

#include "store/redis/keys.h"
#include "store/store.h"

/* These values are the script's. */
enum opcode {
    OP_DECIDE,
    OP_PEEK,
    OP_ADD,    /* charges whether or not it fits */
    OP_REFUND, /* takes a charge back */
    OP_RESET,
    /* These restore what Redis has lost; usage/recover.lua says what their parameters mean. */
    OP_COMPARE,
    OP_RAISE,
    OP_BLOCK,
    /* These two are for tickets, and each is alone in its operation. */
    OP_SETTLE,
    OP_SHARE_KEY, /* offers `allowance.capacity` and `cost` */
};

/* All of an item but its key. Has no padding, so it can be compared and hashed as bytes. */
struct item_params {
    struct allowance allowance;
    uint64_t cost;
    nanos block, max_wait;
    /* OP_ADD: an age in a sliding window or log, or a sliding counter's previous count.
     * OP_REFUND: when the charge was made, on Redis's clock. */
    int64_t earlier;
    uint32_t opcode;
    uint8_t dry_run;
    uint8_t takes_nothing;
    /* Redis keeps this leaky bucket's turns (store/turns.h). A Cluster cannot, since one request's
     * buckets lie in different slots, so there each daemon keeps those of its own requests. */
    uint16_t shares_turns;
};

/* A key's usage in Redis; usage/record.lua says what the numbers mean. Times are microseconds. */
struct usage_record {
    enum { RECORD_ABSENT, RECORD_PRESENT, RECORD_DAMAGED } state;
    enum algorithm algorithm;
    enum rate_calendar calendar;
    int64_t period, count, time, amount, extra, blocked_until;
    char *slots;        /* a sliding window's, packed into `extra` bytes; the operation owns them */
    struct span *turns; /* likewise, on Redis's clock */
    size_t turn_count;
};

struct item {
    uint64_t id;
    struct item_params params;
    const struct adjustment *adjustment; /* for OP_SETTLE */
    struct usage_record before; /* the answer; for OP_SETTLE, the record afterwards if it changed */
    uint32_t charge;            /* its position in the transaction, if there is one */
    bool is_admitted;           /* by this daemon, so Redis must count it sooner or later */
};

/* Which of a decision's charges are made. The values are the script's. */
enum charged {
    CHARGED_ALL,
    CHARGED_ENFORCED = 0xfd, /* a dry run does not fit */
    CHARGED_NONE = 0xfe,
};

/* On a Cluster, its items must have one hash tag. */
struct operation {
    /* Called once, from the event loop, in the final state. It takes the operation over. */
    void (*done)(void *context, struct operation *op);
    void *context;
    struct operation *sibling; /* the next of the same transaction */
    bool is_awaited;           /* by a request */
    bool is_overdue;           /* by one that could wait no longer */
    uint8_t shard;             /* the batcher's, as is `next` */
    STAILQ_ENTRY(operation) next;
    enum operation_state {
        OPERATION_PENDING,
        OPERATION_ANSWERED,
        OPERATION_NOT_RUN,
        OPERATION_IN_DOUBT, /* it was sent, and nothing says whether it ran */
    } state;
    enum charged charged; /* Redis's verdict */
    nanos answered_at;    /* on Redis's clock */
    size_t count;
    struct item items[];
};

STAILQ_HEAD(operations, operation);

struct operation *operation_new(size_t room);
void operation_free(struct operation *op);
struct item *operation_add(struct operation *op, uint64_t id, struct item_params params);

/* Adds the transaction's charge at this position. */
struct item *operation_add_charge(struct operation *op, const struct transaction *transaction,
                                  size_t position);

/* An operation of one item. */
struct operation *operation_of(uint64_t id, struct item_params params);

/* Removes the first, or returns NULL. */
struct operation *operations_pop(struct operations *ops);

struct item_params params_of(const struct charge *charge, enum opcode opcode);
