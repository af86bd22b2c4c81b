/* The program's counters, summed over the processors, and whose each slot of them is. */
#pragma once

#include "packet/maps.h"

extern const char *const builtin_names[BUILTIN_SLOTS];

/* A rule's name, or a built-in slot's; "" for a rule that is gone. */
const char *slot_name(const struct filter_maps *maps, unsigned slot);
bool slot_is_dry_run(const struct filter_maps *maps, unsigned slot);

struct counters counters_read(const struct filter_maps *maps, uint32_t slot);
void counters_reset(const struct filter_maps *maps, uint32_t slot);
