/* Tells connections and transfers from what could be forged, by putting samples together. */
#pragma once

#include "attack/observation.h"

uint64_t source_hash(const struct sample *sample, uint64_t seed);

/* Sets each observation's `role`, `is_stranger`, `is_alone` and `partner_weight`. The seed is to be
 * secret. */
void flows_examine(const struct observations *window, uint64_t seed);
