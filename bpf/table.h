/* Finding a source's bucket in the table, and making room for a new one. */
#pragma once

#include "bucket.h"
#include "maps.h"

/* A place is a tag with its way instead of its gauge, which the code that holds it knows anyway. It
 * is a number and no pointer, or the verifier would follow every combination of a rule's gauges
 * apart. */
_Static_assert(WAYS == 1 << TAG_GAUGE_BITS, "a way takes the bits of a gauge");

INLINE __u64 with_low_bits(__u64 tag_or_place, __u64 bits)
{
    return (tag_or_place & -WAYS) | bits;
}

INLINE struct table_line *line_of(__u64 tag)
{
    return &FLAT(struct table_line, FLAT_TABLE)[opaque(tag_line(tag, config.lines))];
}

/* Turns a tag into its place, and returns the bucket, or NULL if the tag has no entry. */
INLINE __u64 *table_find(__u64 *place)
{
    __u64 tag = *place;
    struct table_line *line = line_of(tag);

    /* The first way fills first, and is worth a guess. */
    if (likely(line->ways[0].tag == tag)) {
        *place = with_low_bits(tag, 0);
        return &line->ways[0].word;
    }

    __u64 way = line_way(line, tag);
    *place = with_low_bits(tag, way);
    return way_bucket(line, way, tag);
}

INLINE __u64 *table_revisit(__u64 place, int gauge)
{
    place = opaque(place);
    return way_bucket(line_of(place), place % WAYS, with_low_bits(place, gauge));
}

INLINE void count_eviction(__u64 newcomer, __u64 rank)
{
    struct counters *counted = counters_of(tag_slot(newcomer));

    if (counted && rank > RANK_STALE) {
        counted->evictions++;
        counted->costly_evictions += rank >= RANK_ESTABLISHED;
    }
}

/* For numbers below 2^63, without a branch that no processor could predict. */
INLINE __u64 lesser(__u64 a, __u64 b)
{
    __u64 excess = opaque(a - b);

    return b + (excess & opaque((__s64)excess >> 63));
}

/* Gives `tag` the entry of least worth in its line, with a full bucket, and returns its way.
 *
 * The word is cleared before the tag changes, so a newcomer never inherits a debt or a block. A
 * cleared entry is worth least, so cores that bring the same newcomer at once all choose it, and
 * share one bucket. A core that loses the entry to another newcomer passes its one packet
 * uncharged. */
VERIFIED_ONCE int table_admit(struct table_line *line, __u64 tag, __u64 now)
{
    __u64 least = ~0ULL >> 1;

    if (!line)
        return 0;
#pragma unroll
    for (__u64 way = 0; way < WAYS; way++) {
        struct table_entry seen = {READ_ONCE(line->ways[way].tag), READ_ONCE(line->ways[way].word)};

        if (unlikely(seen.tag == tag))
            return (int)way;
        /* The way rides in the low bits, in place of the last nanoseconds of the time. */
        least = lesser(least, (entry_worth(seen, tag, now) & -WAYS) | way);
    }

    struct table_entry *victim = &line->ways[least % WAYS];
    __u64 word = READ_ONCE(victim->word), evicted = READ_ONCE(victim->tag);

    if (evicted != tag &&
        (!evicted || __sync_val_compare_and_swap(&victim->word, word, 0) == word) &&
        __sync_val_compare_and_swap(&victim->tag, evicted, tag) == evicted)
        count_eviction(tag, least >> WORTH_RANK_SHIFT);
    return least % WAYS;
}

/* The bucket of a tag that had no entry; NULL if another newcomer won it. */
INLINE __u64 *table_enter(__u64 *place, int gauge, __u64 now)
{
    __u64 tag = with_low_bits(*place, gauge);
    struct table_line *line = line_of(tag);
    __u64 way = opaque(table_admit(line, tag, now)) % WAYS;

    *place = with_low_bits(tag, way);
    return way_bucket(line, way, tag);
}
