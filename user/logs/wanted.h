/* What a policy needs from a log, in a form that the daemon can send to `follow`. */
#pragma once

#include "base/json.h"
#include "policy/policy.h"

/*
 *     {"attributes": [{"name": "agent", "header": "User-Agent"}...], "forwarded": true,
 *      "duration": false}
 *
 * The attributes are those that the policy uses, but for `ip`, which is always read.
 */
json_t *wanted_by(const struct policy *policy);
