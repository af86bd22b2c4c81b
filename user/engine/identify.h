/* Finds out whose a request is: its account, its tier, and the attributes that are known of it. */
#pragma once

#include "engine/customer_records.h"
#include "engine/normalise.h"
#include "engine/tier_changes.h"

/* What commands have said of customers, which outweighs the policy. */
struct customer_changes {
    struct tier_changes tiers;
    struct customer_records records;
};

/* Completes a subject that has been read. */
int subject_identify(struct subject *subject, const struct request_policy *policy,
                     const struct customer_changes *changes, struct error *err);

/* The tier of a customer whom a command or the policy lists, or NO_TIER. `record` may be NULL. */
int customer_listed_tier(const struct customers *customers, const struct customer_changes *changes,
                         struct customer_id *id, const struct customer_record *record);

/* Whether the file or the API gives it the attributes under which it shares limits with others. */
bool customer_has_row(const struct customers *customers, struct customer_id *id,
                      const struct customer_record *record);

/* What a limit gives a customer in a tier that it matches. `record` may be NULL. */
const struct grant *customer_grant(struct customer_changes *changes, struct customer_id *id,
                                   const struct customer_record *record, int tier,
                                   const struct request_limit *limit, struct moment moment);
