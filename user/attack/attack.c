#include "attack/attack.h"

#include <string.h>
#include <sys/param.h>

struct attack_vector *attack_vector_for(struct attack *attack, const struct finding *finding,
                                        bool has_fingerprint, nanos now)
{
    struct attack_vector *place = NULL;

    for (size_t i = 0; i < attack->vector_count; i++) {
        struct attack_vector *vector = &attack->vectors[i];

        if (memcmp(&vector->finding.fingerprint, &finding->fingerprint,
                   sizeof finding->fingerprint) == 0)
            return vector;
        if (vector->last_seen < now && (!place || vector->packets < place->packets))
            place = vector;
    }
    if (attack->vector_count < MOST_VECTORS)
        place = &attack->vectors[attack->vector_count++];
    if (place)
        *place = (struct attack_vector){.finding = *finding, .has_fingerprint = has_fingerprint};
    return place;
}

/* Familiar sources are left out, so that few real clients' packets are kept. */
static void keep_example(struct attack *attack, struct attack_vector *vector,
                         const struct observation *observation)
{
    if (vector->examples == EXAMPLES_A_VECTOR || attack->example_count == MOST_EXAMPLES ||
        (observation->is_familiar && !vector->has_fingerprint && !is_refused(observation)))
        return;

    struct sample *example = &attack->examples[attack->example_count++];
    *example = observation->sample;
    example->captured = MIN(example->captured, observation->headers_end);
    vector->examples++;
}

void attack_count(struct attack *attack, struct attack_vector *vector,
                  const struct observations *set, double usual, nanos now)
{
    struct volume all = {0};
    double passed = 0;

    for (size_t i = 0; i < set->count; i++) {
        struct observation *observation = set->items[i];
        const struct sample *sample = &observation->sample;

        if (observation->age || observation->role != ROLE_SUSPECT)
            continue;
        observation->is_attack = true;
        all.packets += sample->weight;
        all.bytes += (double)sample->weight * sample->bytes;
        passed += sample->verdict == VERDICT_PASS ? sample->weight : 0;
        if (vector)
            keep_example(attack, vector, observation);
    }

    double size = all.bytes / MAX(all.packets, 1), sent = MAX(all.packets - usual, 0);
    passed = MAX(passed - usual, 0);
    attack->sent = (struct volume){attack->sent.packets + sent, attack->sent.bytes + sent * size};
    attack->passed =
        (struct volume){attack->passed.packets + passed, attack->passed.bytes + passed * size};
    if (vector) {
        vector->packets += sent;
        vector->last_seen = now;
    }
}
