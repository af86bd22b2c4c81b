/* Weighted packets, and where two populations of them differ. */
#pragma once

#include <stdint.h>

#include "base/memory.h"
#include "fingerprint.h"

/* A feature is one of a fingerprint's number fields, or one of these. */
enum {
    FEATURE_FIRST_WORD = FINGERPRINT_FIELDS, /* a hash of the payload's first four bytes */
    FEATURE_BYTE,                            /* and one for each later leading byte */
    FEATURES = FEATURE_BYTE + LEADING_BYTES,
};

struct population {
    struct member {
        struct header_values values;
        double weight;
    } * members;
    size_t count;
    double weight;
};

void population_add(struct population *population, const struct header_values *values,
                    double weight);
void population_clear(struct population *population);
#define AUTO_POPULATION CLEANUP(population_clear) struct population

struct population population_copy(const struct population *population);
void population_keep(struct population *population, const struct fingerprint *fingerprint);

/* With fewer packets than this, nothing is known of what is usual. */
static inline bool population_is_known(const struct population *population)
{
    return population->count >= 16;
}

/* A value's gain is its share of one population, less `factor` times its share of the other. */
struct contrast {
    const struct population *of, *against; /* the second may be NULL */
    double factor;
};

/* Some values of one feature, and their gain. */
struct selection {
    unsigned feature, least, most;
    double gain;
};

struct selection best_value(struct contrast contrast, unsigned feature);
struct selection best_range(struct contrast contrast, unsigned feature);
/* The share of a population that has these values. */
double share_with(const struct population *population, struct selection selection);
/* Takes the weight from those packets, but leaves it in the total, so other shares stay the same.
 */
void population_discount(struct population *population, struct selection selection);
