/* Gives the filter the fingerprints of a running attack. */
#pragma once

#include "packet/maps.h"

/* They lapse after this long unless they are given again, so also when the daemon dies. */
#define FINGERPRINT_LEASE (3 * SECOND)

/* Takes up to MOST_FINGERPRINTS. `now` is on the monotonic clock. */
void fingerprints_set(const struct filter_maps *maps, const struct fingerprint *fingerprints,
                      size_t count, nanos now);
