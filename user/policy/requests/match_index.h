/*
 * Narrows thousands of matches down to the few that a request could satisfy. Each match is indexed
 * under the most selective of its conditions.
 */
#pragma once

#include "base/bitmap.h"
#include "policy/requests/match.h"

enum { MAX_MATCHES = 4096 };

/* A bit for each match, in the order given. */
struct candidates {
    uint64_t used_words; /* a bit for each of them that is not zero */
    uint64_t words[BITMAP_WORDS(MAX_MATCHES)];
};

struct match_index {
    size_t count;
    struct candidates unindexed;
    struct pattern_index *patterns; /* NULL if there are few matches */
};

void match_index_build(struct match_index *index, const struct match *const *matches, size_t count);
void match_index_clear(struct match_index *index);

/* Fills in the words that hold `count` bits. Every match that holds is among the candidates. */
void match_index_find(const struct match_index *index, const struct values *values,
                      struct candidates *candidates);
