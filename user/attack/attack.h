/* What is known of one attack. Amounts are estimates from samples. */
#pragma once

#include "attack/search.h"

struct volume {
    double packets, bytes;
};

/* One part of an attack: the packets of one fingerprint, or those to some services that have none.
 */
struct attack_vector {
    struct finding finding;
    bool has_fingerprint;
    double packets;
    nanos last_seen;
    size_t examples;
};

enum { MOST_VECTORS = 8, EXAMPLES_A_VECTOR = 32, MOST_EXAMPLES = 4 * EXAMPLES_A_VECTOR };

struct attack {
    nanos start, last_seen;
    unsigned signs;
    struct volume sent, passed;
    struct volume peak; /* a second */
    struct attack_vector vectors[MOST_VECTORS];
    size_t vector_count;
    struct sample examples[MOST_EXAMPLES]; /* cut off behind their leading bytes */
    size_t example_count;
};

/* Finds that vector, or adds it in the place of the smallest that was not seen `now`. NULL if there
 * is no room. */
struct attack_vector *attack_vector_for(struct attack *attack, const struct finding *finding,
                                        bool has_fingerprint, nanos now);

/* Counts the latest slice's suspects but for `usual` of them, which are taken to have passed. */
void attack_count(struct attack *attack, struct attack_vector *vector,
                  const struct observations *set, double usual, nanos now);
