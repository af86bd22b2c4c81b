/* The program's counters, summed over the processors. */
#pragma once

#include "packet/kept.h"

extern const char *const builtin_names[BUILTIN_SLOTS];

struct counters counters_read(const struct kept *kept, uint32_t slot);
void counters_reset(const struct kept *kept, uint32_t slot);
