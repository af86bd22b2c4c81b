#include "engine/trial_usage.h"

static int listed_tier(const struct customers *customers, struct customer_id *id)
{
    int tier = customers_listed_tier(customers, id);

    if (tier != NO_TIER)
        return tier;
    return customers->default_tier == NO_TIER ? TIER_ANONYMOUS : customers->default_tier;
}

/* A tier that the request or `tier set` has given is the same under either policy. */
static int tier_before(struct subject *subject, const struct request_policy *now,
                       const struct request_policy *before)
{
    if (subject->has_customer && subject->tier == listed_tier(&now->customers, &subject->customer))
        return listed_tier(&before->customers, &subject->customer);
    return tiers_find(&before->tiers, tiers_name(&now->tiers, subject->tier));
}

static bool counts_alike(const struct allowance *a, const struct allowance *b)
{
    if (algorithm_is_bucket(a->algorithm))
        return allowance_equal(a, b);
    return a->algorithm == b->algorithm && a->period == b->period && a->calendar == b->calendar;
}

const struct allowance *trial_rollback_allowance(const struct trial_usage *trial,
                                                 const struct request_policy *policy,
                                                 struct customer_changes *changes,
                                                 struct moment moment, struct subject *subject,
                                                 const struct request_limit *limit,
                                                 const struct allowance *allowance)
{
    const struct request_policy *before = &trial->rollback->requests;
    const struct request_limit *old = request_policy_find(before, limit->name);

    if (!old)
        return NULL;

    struct customer_id *id = subject->has_customer ? &subject->customer : NULL;
    int tier = tier_before(subject, policy, before);
    if (tier == NO_TIER && !(id && customer_map_find(&old->overrides, id)))
        return NULL;

    const struct grant *grant = customer_grant(changes, id, subject->record, tier, old, moment);
    bool shortens_blocks = limit->block > 0 && limit->block < old->block;
    if (grant->kind != GRANT_LIMITED ||
        (counts_alike(&grant->allowance, allowance) && !shortens_blocks))
        return NULL;
    return &grant->allowance;
}
