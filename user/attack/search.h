/* Finds the fingerprint of a flood. */
#pragma once

#include "attack/observation.h"
#include "attack/population.h"

struct finding {
    struct fingerprint fingerprint;
    double usual_share; /* of the usual packets to its services, those that fit; -1 if unknown */
};

/* `now` is the flood mixed with real traffic, and `usual` what these services get in calm times.
 * Of several floods it finds one. Returns false if nothing sets any apart. */
bool search_fingerprint(struct service_range services, const struct population *now,
                        const struct population *usual, struct finding *finding);
