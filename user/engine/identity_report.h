/* What `status` and `explain` say of tokens, countries and ASNs. */
#pragma once

#include "engine/jwt_cache.h"
#include "engine/normalise.h"
#include "policy/policy.h"

/* Adds "jwt" and "geo", where the policy has them. */
void identity_status(const struct policy *policy, const struct jwt_cache *cache, json_t *status);

/* Adds "tokens", and completes "attributes". */
void identity_explain(const struct policy *policy, const struct subject *subject, json_t *result);
