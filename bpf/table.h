/* Finding a source's bucket in the table, and making room for a new one. */
#pragma once

#include "bucket.h"
#include "maps.h"

INLINE __u64 *table_find(__u64 tag)
{
    struct table_line *line = element(&table, tag_line(tag, config.lines));

    return likely(line) ? line_find(line, tag) : NULL;
}

INLINE void count_eviction(__u64 newcomer, __u64 rank)
{
    struct counters *counted = element(&counters, tag_slot(newcomer));

    if (counted && rank > RANK_STALE) {
        counted->evictions++;
        counted->costly_evictions += rank >= RANK_ESTABLISHED;
    }
}

/* Gives `tag` the entry of least worth in its line, with a full bucket.
 *
 * The word is cleared before the tag changes, so a newcomer never inherits a debt or a block. A
 * cleared entry is worth least, so cores that bring the same newcomer at once all choose it, and
 * share one bucket. A core that loses the entry to another newcomer passes its one packet
 * uncharged. */
VERIFIED_ONCE int table_admit(__u64 tag, __u64 now)
{
    struct table_line *line = element(&table, tag_line(tag, config.lines));
    __u64 least = ~0ULL;

    if (!line)
        return 0;
    /* The way rides in the low bits, in place of the last nanoseconds of the time. */
    for (__u64 way = 0; way < WAYS; way++) {
        struct table_entry seen = {READ_ONCE(line->ways[way].tag), READ_ONCE(line->ways[way].word)};
        __u64 worth = (entry_worth(seen, tag, now) & -WAYS) | way;

        least = opaque(worth < least ? worth : least);
    }

    struct table_entry *victim = &line->ways[least % WAYS];
    __u64 word = READ_ONCE(victim->word), evicted = READ_ONCE(victim->tag);

    if (table_find(tag) || (evicted && __sync_val_compare_and_swap(&victim->word, word, 0) != word))
        return 0;
    if (__sync_val_compare_and_swap(&victim->tag, evicted, tag) == evicted)
        count_eviction(tag, least >> WORTH_RANK_SHIFT);
    return 0;
}
