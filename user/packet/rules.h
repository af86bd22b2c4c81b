/* Compiles a policy's limits into the program's gauges, and gives each rule its slot. */
#pragma once

#include "packet/roster.h"

/* Fills in `config` all that is not about classifying. `next` becomes what `current` must be once
 * the program runs. */
void rules_compile(const struct packet_policy *policy, const struct roster *current,
                   struct roster *next, struct filter_config *config);
