/* A token bucket in one word, and its place in the table. Pure functions, used by the XDP program
 * and by user space alike.
 *
 * The word holds the time at which the bucket is full again (GCRA), in nanoseconds since boot,
 * above five flags. That leaves room for eighteen years of uptime and burst together. */
#pragma once

#include "abi.h"

enum word_flag {
    WORD_BLOCKED = 1 << 0,    /* the time is when the block ends instead */
    WORD_GENERATION = 1 << 1, /* which of the last two rates the time is reckoned at */
    WORD_OVER =
        1 << 2, /* it has refused a packet since it was last full; `total`: see fairness.h */
    WORD_RETURNED = 1 << 3,    /* it has passed more than one packet */
    WORD_ESTABLISHED = 1 << 4, /* it has passed one while the rule was not flooded with newcomers */
    WORD_STANDING = WORD_RETURNED | WORD_ESTABLISHED,
};
enum { WORD_FLAG_BITS = 5 };

/* See fairness.h. */
enum { FULL_CREDIT = 3 };

/* A source that is silent for an hour loses its standing, or the table would fill with clients
 * that have gone. */
#define STANDING_LASTS (3600 * 1000000000LL)

INLINE __u64 word_of(__u64 time, __u64 flags)
{
    return time << WORD_FLAG_BITS | flags;
}

/* How long until the bucket is full; negative if it has been so for a while. */
INLINE __s64 word_debt(__u64 word, __u64 now)
{
    return (__s64)((word >> WORD_FLAG_BITS) - now);
}

/* A full bucket passes even a packet that is larger than its burst, which could never pass
 * otherwise; the debt holds the rate all the same. */
INLINE bool debt_allows(__s64 debt, __u64 cost, __u64 capacity)
{
    return debt <= 0 || (__u64)debt + cost <= capacity;
}

INLINE __u64 mix(__u64 value, const volatile __u64 *mixers)
{
    value = (value ^ mixers[2]) * mixers[0];
    return (value ^ value >> 32) * mixers[1];
}

/* A small packet at 400 Gbit/s costs about one nanosecond, so the fraction is rounded up or down by
 * `chance`, which is uniform in 32 bits. The average is exact. */
INLINE __u64 gauge_cost(const struct gauge *gauge, __u64 units, __u64 chance)
{
    return units * gauge->step + ((units * gauge->fraction + chance) >> 32);
}

/* Whether the word can be taken as it is. */
INLINE bool word_is_current(__u64 word, const struct gauge *gauge)
{
    return (word & (WORD_BLOCKED | WORD_GENERATION)) == gauge->generation;
}

/* The word under the rule as it is now: a block that is over has ended, one that is too long is
 * cut, and a debt from before a change of rate stands for as many units as it did. */
INLINE __u64 word_settle(__u64 word, const struct gauge *gauge, __u64 block, __u64 now)
{
    __u64 kept = word & (WORD_STANDING | WORD_OVER);
    __s64 debt = word_debt(word, now);

    if (word & WORD_BLOCKED) {
        if (debt > 0 && block)
            return (__u64)debt > block ? word_of(now + block, kept | WORD_BLOCKED) : word;

        /* The bucket was as good as empty when the block began, and has one unit by its end. */
        __u64 ended = debt > 0 ? now : now + debt;
        __u64 refilled = block > gauge->step ? block : gauge->step;
        __u64 full = gauge->step || gauge->fraction ? ended + gauge->capacity : ended;
        return word_of(full > refilled ? full - refilled : 1, kept | gauge->generation);
    }
    if (debt <= 0 || word_is_current(word, gauge))
        return word;

    __u64 carried = (__u64)debt < gauge->rescale.most ? (__u64)debt : gauge->rescale.most;
    carried = (carried >> gauge->shift_in) * gauge->rescale.factor >> gauge->shift_out;
    return word_of(now + carried, kept | gauge->generation);
}

/* What a tag keeps of a hash. */
INLINE __u64 tag_bits(__u64 hash)
{
    return hash >> (TAG_OWNER_BITS + 1) << TAG_OWNER_BITS;
}

/* Unless it is to be `cut` to a prefix, a source meets nothing of the rule before the mixing, so a
 * processor can mix while it is still finding the rule. */
INLINE __u64 tag_of(const struct keying *keying, bool cut, struct wire_address address,
                    const volatile __u64 *mixers)
{
    __u64 key = address.high;

    if (cut) {
        key &= keying->mask.high;
        if (unlikely(keying->mask.low))
            key = mix(key ^ keying->salt, mixers) ^ (address.low & keying->mask.low);
    }
    return tag_bits(mix(key, mixers)) ^ keying->salt;
}

/* `tag` is that of the level's packets. Its bytes have an entry in a line far away. */
INLINE __u64 tag_in_unit(__u64 tag, enum unit unit)
{
    return unit == UNIT_BYTES ? tag ^ (tag_bits(0x9e3779b97f4a7c15) | UNIT_BYTES) : tag;
}

INLINE __u32 tag_slot(__u64 tag)
{
    return (tag & ((1 << TAG_OWNER_BITS) - 1)) >> TAG_GAUGE_BITS;
}

INLINE __u32 tag_gauge(__u64 tag)
{
    return tag & ((1 << TAG_GAUGE_BITS) - 1);
}

/* The line follows from the tag, so a table can be moved into one of another size. With a million
 * entries, 33 bits of the hash are left to tell the keys of a line apart. */
INLINE __u64 tag_line(__u64 tag, __u64 lines)
{
    return (__u32)opaque(tag >> 31) * lines >> 32;
}

/* The only way of a line that can have `tag`. It has no branch: one that waits for memory and then
 * goes the unexpected way throws away all that the processor has done meanwhile. */
INLINE __u64 line_way(const struct table_line *line, __u64 tag)
{
    /* Tags have 63 bits, so only a difference of zero turns negative. */
    __u64 matches = ((line->ways[1].tag ^ tag) - 1) >> 63;

    matches += matches + (((line->ways[2].tag ^ tag) - 1) >> 63);
    matches += matches + (((line->ways[3].tag ^ tag) - 1) >> 63);
    return 0x55ac >> matches * 2 & (WAYS - 1); /* for each three bits, the first way among them */
}

/* The word in a way, or NULL if the way has another tag. */
INLINE __u64 *way_bucket(struct table_line *line, __u64 way, __u64 tag)
{
    return line->ways[way].tag == tag ? &line->ways[way].word : NULL;
}

enum rank { RANK_FREE, RANK_STALE, RANK_FRESH, RANK_RETURNED, RANK_ESTABLISHED, RANK_REFUSED };
enum { WORTH_RANK_SHIFT = 60 };

/* The entry of least worth makes room for `newcomer`. Worth goes by rank. Within a rank, the
 * newcomer's own rule gives way first, so that a flood on one rule leaves the others alone; then
 * whoever has been idle longest. */
INLINE __u64 entry_worth(struct table_entry entry, __u64 newcomer, __u64 now)
{
    __s64 debt = word_debt(entry.word, now);
    __u64 rank = RANK_FRESH;

    if (!entry.tag)
        return 0;
    if (debt < -STANDING_LASTS)
        rank = RANK_STALE;
    else if (entry.word & WORD_OVER && debt > 0)
        rank = RANK_REFUSED;
    else if (entry.word & WORD_ESTABLISHED)
        rank = RANK_ESTABLISHED;
    else if (entry.word & WORD_RETURNED)
        rank = RANK_RETURNED;

    __u64 foreign = ((__u64)(tag_slot(entry.tag) ^ tag_slot(newcomer)) + 0xffff) >> 16;
    return rank << WORTH_RANK_SHIFT | foreign << (WORTH_RANK_SHIFT - 1) |
           entry.word >> WORD_FLAG_BITS;
}
