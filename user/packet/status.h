/* The packet filter's part of `status`. */
#pragma once

#include "base/json.h"
#include "packet/filter.h"

/* Adds "interfaces", "packets", "builtin" and "table". `filter` is NULL if nothing is attached. */
void packet_status(const struct packet_policy *policy, const struct filter *filter, json_t *status);

/* Adds "challenged" and "proofs" of all rules together, "shed_by_rank" and the "auto" limits. */
void packet_defence_json(const struct filter *filter, json_t *report);

/* Adds a "warning" if an interface of the policy `before`, or of `filter`, is not filtered. */
void packet_warn_of_gaps(const struct packet_policy *before, const struct filter *filter,
                         json_t *result);

/* {"name", "passed", "dropped", "dropped_by", ...} */
json_t *packet_counters_json(const struct filter_maps *maps, uint32_t slot,
                             const struct counters *counters);
