/*
 * Narrows thousands of matches down to the few that a request could satisfy, in a time that does
 * not grow with their number. Each match is filed under the most telling of its conditions: by
 * whole value, or by the text before or after a wildcard, or by the start of an address.
 */
#pragma once

#include "policy/match.h"

enum { MAX_MATCHES = 4096 };

/* A bit for each match, in the order given. */
struct candidates {
    uint64_t words[MAX_MATCHES / 64];
};

struct match_index {
    size_t word_count;
    struct candidates unfiled;
    struct probe *probes; /* the parts of a request that something is filed under */
    size_t probe_count;
    struct map anchors; /* each tag is a link into `postings` */
    struct posting *postings;
    size_t posting_count;
};

void match_index_build(struct match_index *index, const struct match *const *matches, size_t count);
void match_index_clear(struct match_index *index);

/* Fills in the first `word_count` words. Every match that holds is among the candidates. */
void match_index_find(const struct match_index *index, const struct values *values,
                      struct candidates *candidates);
