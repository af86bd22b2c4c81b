/* Compiles a policy's limits into the program's meters, and gives each rule its slot. */
#pragma once

#include "packet/slots.h"

/* Fills in `config` all that is not about classifying. `next` becomes what `current` must be once
 * the program runs. */
void rules_compile(const struct packet_policy *policy, const struct slot_table *current,
                   struct slot_table *next, struct filter_config *config);

/* `step` and `tick` are in the meter's own time. */
struct meter meter_of(long double step, uint64_t burst, enum unit unit, uint64_t tick);

/* With its fraction. */
long double meter_step(const struct meter *meter);
