#include "packet/fingerprints.h"

/* A packet that meets a fingerprint half written may get the wrong rank. */
void fingerprints_set(const struct filter_maps *maps, const struct fingerprint *fingerprints,
                      size_t count, nanos now)
{
    struct attack_state *attack = &maps_state(maps)->attack;
    bool has_payload = false;

    for (size_t i = 0; i < count; i++) {
        attack->fingerprints[i] = fingerprints[i];
        has_payload |= fingerprints[i].payload_end > 0;
    }
    WRITE_ONCE(attack->has_payload, has_payload);
    WRITE_ONCE(attack->count, (uint32_t)count);
    WRITE_ONCE(attack->until, count ? (uint64_t)(now + FINGERPRINT_LEASE) : 0);
}
