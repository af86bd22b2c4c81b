/* What `status`, `rule list` and `explain` say of the live rules. */
#pragma once

#include "packet/live_rules.h"

/* Its counters as a policy's rule has them, with "live", "rule" (its text) and "expires_in". */
json_t *live_rule_json(const struct filter_maps *maps, unsigned number, nanos now);

/* An array of those, for the rules in force. */
json_t *live_rules_json(const struct filter_maps *maps, nanos now);

/* Takes out the rules that `names`, an array, names. Fails, and takes out none, if one is not in
 * force. Returns an array of them as they were. */
int live_rules_remove_named(const struct filter_maps *maps, const json_t *names, nanos now,
                            json_t **removed, struct error *err);
