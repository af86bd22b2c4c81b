/* What a policy needs from a log, in a form that the daemon can send to `follow`. */
#pragma once

#include "base/json.h"
#include "policy/policy.h"

/*
 *     {"attributes": [{"name": "agent", "header": "User-Agent", "checks": true, "settles": false}],
 *      "forwarded": true, "duration": false}
 *
 * The attributes are those that the policy uses, but for `ip`, which is always read. Each goes into
 * the check, the settlement or both. A recorded cost is the real one, which no check could know.
 */
json_t *wanted_by(const struct policy *policy);
