/* Learns a host's usual traffic from samples, and finds attacks and their fingerprints. It reads no
 * clock and does no I/O. Floods that overlap in time are one attack. */
#pragma once

#include "attack/attack.h"

/* An attack starts once floods have been seen for this long, and ends after a pause of this. */
#define ATTACK_AFTER (1250 * MILLISECOND)
#define ATTACK_PAUSE (5 * SECOND)
/* One of which the filter drops next to nothing for this long is the host's usual traffic now. */
#define USUAL_AFTER HOUR

enum attack_event { ATTACK_NO_NEWS, ATTACK_STARTED, ATTACK_ENDED };

struct detector;

/* Times are on the samples' clock. The seed is to be secret. */
struct detector *detector_new(uint64_t seed, nanos now);
void detector_free(struct detector *detector);

void detector_add(struct detector *detector, const struct sample *sample);

/* Call it every SAMPLE_INTERVAL. A flood has at least `least_rate` packets a second. */
enum attack_event detector_tick(struct detector *detector, double least_rate, nanos now);

/* The attack that is running, or that the last tick has ended; else NULL. */
const struct attack *detector_attack(const struct detector *detector);

/* Those of the floods that the last look found, which may be before an attack starts. */
size_t detector_fingerprints(const struct detector *detector,
                             struct fingerprint fingerprints[MOST_FINGERPRINTS]);
