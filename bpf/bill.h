/* What one packet asks of one rule, and how that finds and marks the rule's buckets. */
#pragma once

#include "classify.h"
#include "clocks.h"
#include "table.h"

enum { SOURCE_PACKETS = GAUGE(LEVEL_SOURCE, UNIT_PACKETS) };

/* Sets of gauges. */
enum {
    NEW_SOURCE_GAUGES = ((1 << UNITS) - 1) << GAUGE(LEVEL_NEW_SOURCES, 0),
    NETWORK_GAUGES = ((1 << UNITS) - 1) << GAUGE(LEVEL_NETWORK, 0),
    BYTE_GAUGES = 0x55 << UNIT_BYTES,
};

/* Nothing may refuse the packet; what it costs becomes debt. */
enum { DUE_REGARDLESS = 1 << GAUGES };

/* All that a rule needs to know of a packet. */
struct claim {
    const struct filter_rule *rule;
    __u64 tags[KEYED_LEVELS];
    __u64 bytes, now;
};

struct bill {
    const struct filter_rule *rule;
    __u64 now;
    __u64 bytes;
    __u64 due;         /* a bit for each gauge that applies, and DUE_REGARDLESS */
    __u64 source_word; /* 0 if the source is not known */
    __u64 credit;      /* what the source will have; see fairness.h */
    __u64 *source;     /* the bucket of its packet gauge, which nearly every rule has; or NULL */
    __u64 places[KEYED_GAUGES];
    __u64 costs[GAUGES];
};

INLINE __u64 gauges_of(const struct filter_rule *rule)
{
    /* Through the second mask the verifier deletes the code of gauges that no rule has. */
    return rule->gauges_used & USED(FEATURE_GAUGES);
}

INLINE __u64 tag_for(const struct filter_rule *rule, enum level level, const struct packet *packet)
{
    return tag_of(&rule->keyings[level][packet->family],
                  level == LEVEL_NETWORK || uses(FEATURE_PREFIXES), packet->source, config.mixers);
}

/* `source` is the source's tag. */
INLINE struct claim claim_of(const struct filter_rule *rule, const struct packet *packet,
                             __u64 source, __u64 bytes, __u64 now)
{
    __u64 network = uses(NETWORK_GAUGES) ? tag_for(rule, LEVEL_NETWORK, packet) : 0;

    return (struct claim){rule, {source, network}, bytes, now};
}

/* A verifier that remembered the answers would follow each combination of gauges apart. */
INLINE bool owes(const struct bill *bill, __u64 bits)
{
    return forget(bill->due) & bits;
}

INLINE bool is_due(const struct bill *bill, int gauge)
{
    return USED(1 << gauge) && owes(bill, 1 << gauge);
}

INLINE __u64 *shared_bucket(const struct filter_rule *rule, int gauge)
{
    __u64 slot = opaque(rule->slot);

    return likely(slot < SLOTS) ? &state.shared[slot].words[gauge - KEYED_GAUGES] : NULL;
}

/* Of a gauge that has been checked; NULL for a prefix that has no entry. */
INLINE __u64 *bucket_of(const struct bill *bill, int gauge)
{
    if (gauge == SOURCE_PACKETS)
        return bill->source;
    return gauge < KEYED_GAUGES ? table_revisit(bill->places[gauge], gauge)
                                : shared_bucket(bill->rule, gauge);
}

/* A core that loses this race finds the word settled by the winner. */
INLINE __u64 read_settled(const struct bill *bill, int gauge, __u64 *bucket)
{
    __u64 word = READ_ONCE(*bucket);

    if (likely(word_is_current(word, &bill->rule->gauges[gauge])))
        return word;

    __u64 settled = word_settle(word, &bill->rule->gauges[gauge], bill->rule->block, bill->now);
    if (settled == word)
        return word;

    __u64 found = __sync_val_compare_and_swap(bucket, word, settled);
    return found == word ? settled : found;
}

/* A block stands in for the bucket's own time, so it is left out where the bucket alone refuses for
 * longer: starting it again and again would keep the bucket empty for ever. */
INLINE bool starts_block(const struct bill *bill, int gauge, __u64 word)
{
    __u64 wait = bill->costs[gauge];

    if (gauge == SOURCE_PACKETS)
        wait += word_debt(word, bill->now) - bill->rule->gauges[gauge].capacity;
    return gauge / UNITS == LEVEL_SOURCE && wait < bill->rule->block;
}

/* Only the first drop writes, so cores do not fight over a flooded source. If the swap loses to a
 * passing packet, the next drop makes the mark. */
INLINE void mark_over(const struct bill *bill, int gauge, __u64 *bucket, __u64 word)
{
    __u64 marked = word | WORD_OVER;

    if (starts_block(bill, gauge, word))
        marked = word_of(bill->now + bill->rule->block,
                         (word & WORD_STANDING) | WORD_OVER | WORD_BLOCKED);
    if (marked != word)
        __sync_val_compare_and_swap(bucket, word, marked);
}
