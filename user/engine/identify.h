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

/* For subject_identify. */
int subject_find_tier(struct subject *subject, const struct request_policy *policy,
                      const struct customer_changes *changes, struct error *err);

/* Completes a subject that has been read. One that names nobody needs no call. */
static inline int subject_identify(struct subject *subject, const struct request_policy *policy,
                                   const struct customer_changes *changes, struct error *err)
{
    subject->tier = TIER_ANONYMOUS;
    subject->is_listed = false;
    subject->record = NULL;
    if (subject->has_customer || subject->values.present & SLOT_BIT(SLOT_TIER) ||
        policy->customers.member_kinds)
        TRY(subject_find_tier(subject, policy, changes, err));
    values_set(&subject->values, SLOT_TIER, tiers_name(&policy->tiers, subject->tier));
    return 0;
}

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
