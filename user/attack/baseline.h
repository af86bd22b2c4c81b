/* A host's usual traffic: for each kind, a few hundred packets drawn evenly from the calm times of
 * about the last ten minutes. So any fingerprint can be tried on it. */
#pragma once

#include "attack/observation.h"
#include "attack/population.h"

struct baseline;

struct baseline *baseline_new(uint64_t seed);
void baseline_free(struct baseline *baseline);

/* Takes all observations of one kind in a slice of time; there may be none. */
void baseline_learn(struct baseline *baseline, enum traffic_kind kind,
                    const struct observations *slice, nanos length);
void baseline_forget(struct baseline *baseline, enum traffic_kind kind);

bool baseline_has_learned(const struct baseline *baseline, enum traffic_kind kind);
bool baseline_knows_source(const struct baseline *baseline, const struct sample *sample);

/* Packets a second, of services of one kind. */
double baseline_rate(const struct baseline *baseline, struct service_range services,
                     enum role role);
/* Of all roles, with a weight of 1 each. */
struct population baseline_packets(const struct baseline *baseline, struct service_range services);
