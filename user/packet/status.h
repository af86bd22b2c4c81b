/* The packet depth's part of `status`. */
#pragma once

#include "base/json.h"
#include "packet/filter.h"

/* Adds "interfaces", "packets", "builtin" and "table". `filter` is NULL if nothing is attached. */
void packet_status(const struct packet_policy *policy, const struct filter *filter, json_t *status);

/* {"name", "passed", "dropped", "dropped_by", ...} */
json_t *packet_counters_json(const char *name, const struct counters *counters, bool dry_run);
