/* Works out which limits are metered. */
#pragma once

#include "policy/requests/requests.h"

/* Sets each limit's `meter` and `meter_key`, and the policy's `meter_count`. */
void meters_choose(struct request_policy *policy, bool has_api);
