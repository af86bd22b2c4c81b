#include "policy/requests/match_index.h"

#include <sys/param.h>

enum {
    MIN_INDEXED_MATCHES = 9, /* trying fewer matches in turn is faster than probing */
    MAX_RANGES = 256,        /* a longer address list is searched rather than indexed */
};

_Static_assert(BITMAP_WORDS(MAX_MATCHES) <= 64, "one word says which are used");

/* None for `not`, which gives nothing to look for. */
static size_t alternative_count(const struct condition *condition)
{
    if (condition->slot != SLOT_IP)
        return condition->count;
    return condition->addresses.count <= MAX_RANGES ? condition->addresses.count : 0;
}

static const struct anchors *anchors_of(const struct condition *condition, size_t alternative,
                                        struct anchors *anchors)
{
    if (condition->slot == SLOT_IP)
        anchors_of_range(condition->addresses.ranges[alternative], anchors);
    else
        anchors_of_pattern(condition->slot, condition->patterns[alternative].text, anchors);
    return anchors;
}

static struct pattern_index *count_anchors(const struct match *const *matches, size_t count)
{
    struct anchors anchors;
    size_t total = 0;

    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < matches[i]->count; j++)
            total += alternative_count(&matches[i]->conditions[j]);

    struct pattern_index *patterns = pattern_index_new(total);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < matches[i]->count; j++)
            for (size_t k = 0; k < alternative_count(&matches[i]->conditions[j]); k++)
                pattern_index_count(patterns, anchors_of(&matches[i]->conditions[j], k, &anchors));
    return patterns;
}

/* The one whose costliest alternative is cheapest; NULL if none tells requests apart. */
static const struct condition *best_condition(const struct pattern_index *patterns,
                                              const struct match *match)
{
    const struct condition *best = NULL;
    size_t least = MAX_HITS;
    struct anchors anchors;

    for (size_t i = 0; i < match->count; i++) {
        const struct condition *condition = &match->conditions[i];
        size_t worst = 0;

        for (size_t j = 0; j < alternative_count(condition); j++) {
            size_t cost = pattern_index_cost(patterns, anchors_of(condition, j, &anchors));

            worst = MAX(worst, cost);
        }
        if (worst > 0 && worst < least) {
            best = condition;
            least = worst;
        }
    }
    return best;
}

static inline void add_candidate(struct candidates *candidates, size_t number)
{
    candidates->used_words |= (uint64_t)1 << number / 64;
    bitmap_add(candidates->words, number);
}

void match_index_build(struct match_index *index, const struct match *const *matches, size_t count)
{
    struct pattern_index *patterns =
        count < MIN_INDEXED_MATCHES ? NULL : count_anchors(matches, count);
    struct anchors anchors;

    *index = (struct match_index){.count = count, .patterns = patterns};
    for (size_t i = 0; i < count; i++) {
        const struct condition *condition = patterns ? best_condition(patterns, matches[i]) : NULL;

        if (!condition)
            add_candidate(&index->unindexed, i);
        for (size_t j = 0; condition && j < alternative_count(condition); j++)
            pattern_index_add(patterns, anchors_of(condition, j, &anchors), i);
    }
    if (patterns)
        pattern_index_finish(patterns);
}

void match_index_clear(struct match_index *index)
{
    if (index->patterns)
        pattern_index_free(index->patterns);
}

void match_index_find(const struct match_index *index, const struct values *values,
                      struct candidates *candidates)
{
    struct pattern_hits hits;

    candidates->used_words = index->unindexed.used_words;
    memcpy(candidates->words, index->unindexed.words,
           BITMAP_WORDS(index->count) * sizeof(uint64_t));
    if (!index->patterns)
        return;

    bool is_narrowed = pattern_index_find(index->patterns, values, &hits);
    for (size_t i = 0; i < (is_narrowed ? hits.count : index->count); i++)
        add_candidate(candidates, is_narrowed ? hits.numbers[i] : i);
}
