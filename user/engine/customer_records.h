/*
 * The terms and credits that the admin API has given, in the form that deciding needs. The replica
 * (replica.h) is what saves and shares them, as these changes:
 *
 *     "customer ATTRIBUTE=NAME"     its terms (customer_terms.h), or "" once it is deleted
 *     "credit HASH ATTRIBUTE=NAME"  {"v": 1, "limit": NAME, "amount": N, "key": TEXT, "at": MICROS}
 *
 * HASH is of the credit's idempotency key, so daemons that each take one credit make one change.
 */
#pragma once

#include "engine/customer_name.h"
#include "engine/customer_terms.h"
#include "engine/replica.h"

struct credit {
    uint64_t change_id;
    uint64_t limit; /* the hash of its name */
    uint64_t amount;
    nanos made_at; /* on the wall clock */
    nanos kept_until;
};

struct customer_record {
    struct map_item item;
    uint64_t change_id;           /* of the terms */
    struct customer_terms *terms; /* NULL if there are only credits */
    struct credit *credits;
    size_t credit_count;
};

/* Records are remembered by their attribute's name, since a reload renumbers the slots. */
struct record_table {
    char attribute[NAME_SIZE];
    struct customer_map records;
};

struct customer_records {
    struct record_table *tables;
    size_t table_count;
    const struct slots *slots;
    const struct customer_map *by_slot[MAX_SLOTS]; /* NULL without a table */
    size_t count;                                  /* of those with terms */
    struct map grants; /* a request that waits for a remote store points at its grant */
};

void customer_records_init(struct customer_records *records);
void customer_records_clear(struct customer_records *records);

/* Call it for each new policy. */
void customer_records_resolve(struct customer_records *records, const struct slots *slots);

/* NULL if there is none. Valid until the records next change. */
static inline const struct customer_record *
customer_records_find(const struct customer_records *records, int slot, struct customer_id *id)
{
    return records->by_slot[slot] ? customer_map_find(records->by_slot[slot], id) : NULL;
}

/* The name of a change, to free: of the terms or, with an idempotency key, of a credit. */
char *customer_change_name(const struct slots *slots, const struct customer_name *name,
                           const char *idempotency_key);

bool is_customer_change(const struct change *change);
/* Makes the records agree with such a change. */
int customer_records_apply(struct customer_records *records, const struct change *change, nanos now,
                           struct error *err);

/* The customer's own months, or the calendar's. `record` may be NULL. */
enum rate_calendar customer_record_months(const struct customer_record *record);

/* When the allowance's present period began, on the wall clock. Credits from then on count. */
nanos allowance_period_start(const struct allowance *allowance, struct moment moment);

/* Adds a credit, or returns why it cannot. A bucket gets room for more, and refills no faster. */
const char *allowance_raise(struct allowance *allowance, uint64_t credit);

/* What the credits add to an allowance now. */
uint64_t customer_record_credit(const struct customer_record *record,
                                const struct request_limit *limit,
                                const struct allowance *allowance, struct moment moment);

/* What a limit gives this customer, whom the policy gives `grant`. It lasts as long as the records
 * do. */
const struct grant *customer_record_grant(struct customer_records *records,
                                          const struct customer_record *record,
                                          const struct request_limit *limit,
                                          const struct grant *grant, struct moment moment);
