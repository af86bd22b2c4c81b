#include "attack/population.h"

#include <string.h>
#include <sys/param.h>

/* The value of a byte that a packet is too short to have. It never gains. */
enum { ABSENT = NUMBER_RANGE };

/* By value. All are 0 between calls, which come from one thread. */
static float gains[ABSENT + 1];

void population_add(struct population *population, const struct header_values *values,
                    double weight)
{
    *APPEND(population->members, population->count) = (struct member){*values, weight};
    population->weight += weight;
}

void population_clear(struct population *population)
{
    free(population->members);
}

struct population population_copy(const struct population *population)
{
    struct population copy = {0};

    for (size_t i = 0; i < population->count; i++)
        population_add(&copy, &population->members[i].values, population->members[i].weight);
    return copy;
}

void population_keep(struct population *population, const struct fingerprint *fingerprint)
{
    size_t count = EXCHANGE(population->count, 0);

    population->weight = 0;
    for (size_t i = 0; i < count; i++) {
        if (fits_fingerprint(fingerprint, &population->members[i].values)) {
            population->weight += population->members[i].weight;
            population->members[population->count++] = population->members[i];
        }
    }
}

static unsigned value_of(const struct member *member, unsigned feature)
{
    const struct header_values *values = &member->values;
    uint32_t word;

    if (feature < FINGERPRINT_FIELDS)
        return values->numbers[feature];
    if (feature >= FEATURE_BYTE)
        return feature - FEATURE_BYTE < values->payload_length
                   ? values->payload.bytes[feature - FEATURE_BYTE]
                   : ABSENT;
    memcpy(&word, values->payload.bytes, sizeof word);
    return values->payload_length < sizeof word ? ABSENT : word * 0x9e3779b1 >> 16;
}

static void add_shares(const struct population *population, unsigned feature, double factor)
{
    for (size_t i = 0; population && i < population->count; i++)
        gains[value_of(&population->members[i], feature)] +=
            (float)(factor * population->members[i].weight / population->weight);
}

static void count_gains(struct contrast contrast, unsigned feature)
{
    add_shares(contrast.of, feature, 1);
    add_shares(contrast.against, feature, -contrast.factor);
    gains[ABSENT] = 0;
}

static void clear_gains(struct contrast contrast, unsigned feature)
{
    const struct population *both[] = {contrast.of, contrast.against};

    for (size_t side = 0; side < COUNT_OF(both); side++)
        for (size_t i = 0; both[side] && i < both[side]->count; i++)
            gains[value_of(&both[side]->members[i], feature)] = 0;
}

struct selection best_value(struct contrast contrast, unsigned feature)
{
    struct selection best = {.feature = feature};

    count_gains(contrast, feature);
    for (size_t i = 0; i < contrast.of->count; i++) {
        unsigned value = value_of(&contrast.of->members[i], feature);

        if (gains[value] > best.gain)
            best = (struct selection){feature, value, value, gains[value]};
    }
    clear_gains(contrast, feature);
    return best;
}

/* The subarray of the largest sum, by Kadane's method. Each value costs a little, or a stray packet
 * would stretch the range over values that nobody has. */
struct selection best_range(struct contrast contrast, unsigned feature)
{
    struct selection best = {.feature = feature}, run = best;
    unsigned highest = 0;

    for (size_t i = 0; i < contrast.of->count; i++)
        highest = MAX(highest, value_of(&contrast.of->members[i], feature));
    count_gains(contrast, feature);
    for (unsigned value = 0; value <= highest; value++) {
        if (run.gain <= 0)
            run = (struct selection){feature, value, value, 0};
        run.most = value;
        run.gain += gains[value] - 0.02 / (highest + 1);
        if (run.gain > best.gain)
            best = run;
    }
    clear_gains(contrast, feature);
    return best;
}

static bool is_selected(const struct member *member, struct selection selection)
{
    unsigned value = value_of(member, selection.feature);

    return value >= selection.least && value <= selection.most;
}

double share_with(const struct population *population, struct selection selection)
{
    double weight = 0;

    for (size_t i = 0; i < population->count; i++)
        weight += is_selected(&population->members[i], selection) * population->members[i].weight;
    return population->count ? weight / population->weight : 0;
}

void population_discount(struct population *population, struct selection selection)
{
    for (size_t i = 0; i < population->count; i++)
        if (is_selected(&population->members[i], selection))
            population->members[i].weight = 0;
}
