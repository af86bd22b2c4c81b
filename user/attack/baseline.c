#include "attack/baseline.h"

#include <sys/param.h>

#include "attack/flows.h"
#include "base/hash.h"
#include "base/memory.h"

/* A reservoir fills in 16 slices. After that, all slices so far have an equal part in it, and later
 * the last REMEMBERED_SLICES or so. */
enum { RESERVOIR_SIZE = 512, FIRST_DRAWS = 32, REMEMBERED_SLICES = 3000 };
enum { FAMILIAR_SOURCES = 1 << 16 };

struct draw {
    struct header_values values;
    float rate; /* of all that it was drawn from; 0 if that was nothing */
    enum role role;
};

struct reservoir {
    struct draw draws[RESERVOIR_SIZE];
    size_t count, slices;
};

struct baseline {
    /* The suspects have their own, or a download would crowd them out. */
    struct reservoir reservoirs[KINDS][2];
    uint16_t sources[FAMILIAR_SOURCES]; /* by hash: more of it; a newcomer takes the place */
    uint64_t seed, turn;
};

struct baseline *baseline_new(uint64_t seed)
{
    struct baseline *baseline = xcalloc(1, sizeof *baseline);

    baseline->seed = seed;
    return baseline;
}

void baseline_free(struct baseline *baseline)
{
    free(baseline);
}

/* From 0 up to 1. */
static double random_fraction(struct baseline *baseline)
{
    return (double)(hash_join(baseline->seed, baseline->turn++) >> 11) * 0x1p-53;
}

static uint32_t weight_among(const struct observation *observation, bool suspects)
{
    return (observation->role == ROLE_SUSPECT) == suspects ? observation->sample.weight : 0;
}

/* Draws at even steps through the slice's packets, from a random start. */
static void draw_from(struct baseline *baseline, struct reservoir *reservoir, bool suspects,
                      const struct observations *slice, nanos length)
{
    reservoir->slices = MIN(reservoir->slices + 1, REMEMBERED_SLICES);

    double due = MIN((double)RESERVOIR_SIZE / (double)reservoir->slices, FIRST_DRAWS);
    size_t count = (size_t)(due + random_fraction(baseline)), next = 0;
    double total = 0, passed = 0, start = random_fraction(baseline);

    for (size_t i = 0; i < slice->count; i++)
        total += weight_among(slice->items[i], suspects);
    for (size_t i = 0; i < count; i++) {
        size_t place = reservoir->count < RESERVOIR_SIZE
                           ? reservoir->count++
                           : (size_t)(random_fraction(baseline) * RESERVOIR_SIZE);

        reservoir->draws[place] = (struct draw){0};
        if (total == 0)
            continue;
        while (next < slice->count && passed <= total * (start + (double)i) / (double)count)
            passed += weight_among(slice->items[next++], suspects);

        const struct observation *drawn = slice->items[next - 1];
        reservoir->draws[place] =
            (struct draw){drawn->values, (float)(total / seconds_of(length)), drawn->role};
    }
}

void baseline_learn(struct baseline *baseline, enum traffic_kind kind,
                    const struct observations *slice, nanos length)
{
    for (int suspects = false; suspects <= true; suspects++)
        draw_from(baseline, &baseline->reservoirs[kind][suspects], suspects, slice, length);
    for (size_t i = 0; i < slice->count; i++) {
        uint64_t hash = source_hash(&slice->items[i]->sample, baseline->seed);

        baseline->sources[hash % FAMILIAR_SOURCES] = hash >> 48 | 1;
    }
}

void baseline_forget(struct baseline *baseline, enum traffic_kind kind)
{
    memset(baseline->reservoirs[kind], 0, sizeof baseline->reservoirs[kind]);
}

bool baseline_has_learned(const struct baseline *baseline, enum traffic_kind kind)
{
    return baseline->reservoirs[kind][true].count;
}

bool baseline_knows_source(const struct baseline *baseline, const struct sample *sample)
{
    uint64_t hash = source_hash(sample, baseline->seed);

    return baseline->sources[hash % FAMILIAR_SOURCES] == (hash >> 48 | 1);
}

double baseline_rate(const struct baseline *baseline, struct service_range services, enum role role)
{
    const struct reservoir *reservoir =
        &baseline->reservoirs[kind_of(services.first)][role == ROLE_SUSPECT];
    double sum = 0;

    for (const struct draw *draw = reservoir->draws; draw < reservoir->draws + reservoir->count;
         draw++)
        if (draw->role == role && range_has(services, draw->values.service))
            sum += draw->rate;
    return sum / (double)MAX(reservoir->count, 1);
}

struct population baseline_packets(const struct baseline *baseline, struct service_range services)
{
    const struct reservoir *both = baseline->reservoirs[kind_of(services.first)];
    struct population packets = {0};

    for (const struct reservoir *reservoir = both; reservoir < both + 2; reservoir++)
        for (size_t i = 0; i < reservoir->count; i++)
            if (reservoir->draws[i].rate > 0 &&
                range_has(services, reservoir->draws[i].values.service))
                population_add(&packets, &reservoir->draws[i].values, 1);
    return packets;
}
