/*
 * Keeps a policy on trial from converting usage, which could not be converted back. Where it counts
 * differently from the policy that it may roll back to, it counts under ids of its own, and the
 * real usage goes on being charged as before, refusing nobody.
 */
#pragma once

#include "engine/identify.h"
#include "engine/key.h"
#include "policy/policy.h"

struct trial_usage {
    nanos ends;              /* 0 unless the policy is on trial */
    struct policy *rollback; /* or NULL */
    uint64_t salt;
};

/* What the rollback policy allows the subject under this limit, if charging `allowance` in its
 * place would lose something; otherwise NULL. */
const struct allowance *trial_rollback_allowance(const struct trial_usage *trial,
                                                 const struct request_policy *policy,
                                                 struct customer_changes *changes,
                                                 struct moment moment, struct subject *subject,
                                                 const struct request_limit *limit,
                                                 const struct allowance *allowance);

/* The trial's own id for a key's usage. */
static inline uint64_t trial_usage_id(const struct trial_usage *trial, uint64_t id)
{
    return hash_join(id, trial->salt);
}
