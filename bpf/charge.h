/* Holding a packet to a rule's limits: check every gauge, then spend from each. A packet that is
 * dropped spends nothing and takes no entry. */
#pragma once

#include "fairness.h"

INLINE __u64 cost_of(const struct bill *bill, int index, __u64 word)
{
    const struct gauge *gauge = &bill->rule->gauges[index];
    __u64 units = index % UNITS == UNIT_BYTES ? bill->bytes : 1;

    if (likely(!gauge->fraction))
        return units * gauge->step;
    /* The chance changes only when a packet passes, or trying again would find the lower cost. */
    return gauge_cost(gauge, units, mix(word >> WORD_FLAG_BITS, config.mixers) >> 32);
}

INLINE enum packet_reason check(struct bill *bill, int index)
{
    const struct gauge *gauge = &bill->rule->gauges[index];
    __u64 *bucket = index < KEYED_GAUGES && index != SOURCE_PACKETS
                        ? table_find(&bill->places[index])
                        : bucket_of(bill, index);
    __u64 word = forget(bucket ? read_settled(bill, index, bucket) : 0);

    bill->costs[index] = forget(cost_of(bill, index, word));
    if (!bucket)
        return REASON_PASSED;
    if (owes(bill, DUE_REGARDLESS))
        return word & WORD_BLOCKED ? REASON_BLOCK : REASON_PASSED;
    if (index / UNITS == LEVEL_SOURCE && word && is_newcomer(bill)) {
        bill->source_word = word;
        bill->due &= ~NEW_SOURCE_GAUGES;
    }
    if (index / UNITS == LEVEL_SOURCE && unlikely(word & WORD_BLOCKED))
        return REASON_BLOCK;
    if (index / UNITS == LEVEL_TOTAL)
        return total_allows(bill, index, bucket, word) ? REASON_PASSED : REASON_TOTAL;
    if (likely(debt_allows(word_debt(word, bill->now), bill->costs[index], gauge->capacity)))
        return REASON_PASSED;
    if (index / UNITS == LEVEL_NEW_SOURCES && gauge->advisory) {
        bill->due &= ~NEW_SOURCE_GAUGES;
        return REASON_PASSED;
    }
    mark_over(bill, index, bucket, word);
    return index / UNITS;
}

/* Wait-free on any number of cores. A full bucket restarts from now by one swap; whoever loses it
 * finds a bucket in debt, and adds to that. An addition that overdraws is taken back, and may
 * meanwhile refuse a packet on another core that the bucket only just had room for. */
INLINE bool spend(__u64 *bucket, const struct gauge *gauge, __u64 cost, __u64 now, __u64 standing,
                  bool regardless)
{
    __u64 word = READ_ONCE(*bucket);

    if (word_debt(word, now) <= 0) {
        __u64 next = word_of(now + cost, (word & WORD_STANDING) | standing | gauge->generation);

        if (next == word || __sync_val_compare_and_swap(bucket, word, next) == word)
            return true;
    }
    word = __sync_fetch_and_add(bucket, word_of(cost, 0));
    if (unlikely(word & WORD_BLOCKED ||
                 !(regardless || debt_allows(word_debt(word, now), cost, gauge->capacity)))) {
        __sync_fetch_and_add(bucket, -word_of(cost, 0));
        return false;
    }
    if (unlikely(standing & ~word))
        __sync_fetch_and_or(bucket, standing);
    return true;
}

/* Whether the rule has a limit on newcomers, and over half of it is left. */
INLINE bool is_calm(const struct bill *bill)
{
    __u64 limited = gauges_of(bill->rule) & NEW_SOURCE_GAUGES;

#pragma unroll
    for (int index = GAUGE(LEVEL_NEW_SOURCES, 0); index < GAUGE(LEVEL_TOTAL, 0); index++) {
        const __u64 *bucket = limited & 1 << index ? bucket_of(bill, index) : NULL;

        if (bucket && word_debt(READ_ONCE(*bucket), bill->now) >
                          (__s64)(bill->rule->gauges[index].capacity / 2))
            return false;
    }
    return limited;
}

INLINE bool commit(struct bill *bill, int index, __u64 standing)
{
    const struct gauge *gauge = &bill->rule->gauges[index];
    __u64 *bucket = bucket_of(bill, index), cost = bill->costs[index], now = bill->now;

    /* So that the new time ends in the new credit, whether the bucket restarts or is added to. */
    if (index == SOURCE_PACKETS && gauge->keeps_credit) {
        now = (now & ~FULL_CREDIT) + credit_held(bill);
        cost += bill->credit - credit_held(bill);
    }
    if (index >= KEYED_GAUGES) {
        standing = 0;
    } else if (bucket) {
        standing |= WORD_RETURNED;
    } else {
        bucket = table_enter(&bill->places[index], index, bill->now);
    }
    return !bucket || spend(bucket, gauge, cost, now, standing, owes(bill, DUE_REGARDLESS)) ||
           (index / UNITS == LEVEL_NEW_SOURCES && gauge->advisory);
}

/* Gives back what was spent from the gauges after `lost`. */
INLINE void refund(const struct bill *bill, __u64 lost)
{
#pragma unroll
    for (int index = 1; index < GAUGES; index++) {
        __u64 *bucket = (__u64)index > lost && is_due(bill, index) ? bucket_of(bill, index) : NULL;

        if (bucket && word_of(bill->costs[index], 0) <= READ_ONCE(*bucket))
            __sync_fetch_and_add(bucket, -word_of(bill->costs[index], 0));
    }
}

/* What a level's check may have changed; the verifier would follow every combination apart. */
INLINE void forget_check(struct bill *bill, enum level level)
{
    if (level == LEVEL_SOURCE || level == LEVEL_NEW_SOURCES)
        bill->due = forget(bill->due);
    if (level == LEVEL_SOURCE)
        bill->source_word = forget(bill->source_word);
    if (level == LEVEL_TOTAL)
        bill->credit = forget(bill->credit);
}

/* The source's packet gauge has its place and bucket, and the other keyed gauges their tags. */
INLINE enum packet_reason check_all(struct bill *bill)
{
#pragma unroll
    for (int index = 0; index < GAUGES; index++) {
        if (!is_due(bill, index))
            continue;

        enum packet_reason reason = check(bill, index);
        if (unlikely(reason != REASON_PASSED))
            return reason;
        forget_check(bill, index / UNITS);
    }
    return REASON_PASSED;
}

/* From wide to narrow, so that a race lost on a shared bucket has made no entry yet. */
INLINE enum packet_reason commit_all(struct bill *bill)
{
    __u64 standing =
        forget(bill->source_word & WORD_ESTABLISHED || is_calm(bill) ? WORD_ESTABLISHED : 0);

#pragma unroll
    for (int index = GAUGES - 1; index >= 0; index--) {
        if (is_due(bill, index) && unlikely(!commit(bill, index, standing))) {
            refund(bill, index);
            return index / UNITS;
        }
    }
    return REASON_PASSED;
}

enum { UNDECIDED = REASONS };

/* Two cases make up nearly every flood, and need no bill: a source that is still over its packet
 * limit, and a rule that has no other limit. */
INLINE __u32 charge_source_alone(const struct filter_rule *rule, __u64 place, __u64 now)
{
    const struct gauge *gauge = &rule->gauges[SOURCE_PACKETS];
    __u64 *bucket = table_find(&place), standing = 0;

    if (likely(bucket)) {
        __u64 word = READ_ONCE(*bucket);
        __s64 debt = word_debt(word, now);

        if (unlikely(!word_is_current(word, gauge)))
            return word & WORD_BLOCKED && debt > 0 && (__u64)debt <= rule->block ? REASON_BLOCK
                                                                                 : UNDECIDED;
        if (!debt_allows(debt, gauge->step, gauge->capacity))
            return word & WORD_OVER && !rule->block ? REASON_PER_SOURCE : UNDECIDED;
        standing = WORD_RETURNED;
    }
    if (rule->gauges_used != 1 << SOURCE_PACKETS || gauge->fraction)
        return UNDECIDED;
    if (!bucket)
        bucket = table_enter(&place, SOURCE_PACKETS, now);
    return !bucket || spend(bucket, gauge, gauge->step, now, standing, false) ? REASON_PASSED
                                                                              : REASON_PER_SOURCE;
}

/* For any rule and packet. A fragment that `follows` its datagram's first counts as no
 * packet and no newcomer, and is never refused for its bytes, which would waste those before it. */
INLINE enum packet_reason charge_in_full(const struct claim *claim, __u64 more_bytes, bool follows)
{
    struct bill bill = {
        .rule = claim->rule, .bytes = forget(claim->bytes + more_bytes), .now = forget(claim->now)};

    bill.due = claim->rule->gauges_used;
    if (unlikely(follows))
        bill.due = (bill.due & BYTE_GAUGES & ~NEW_SOURCE_GAUGES) | DUE_REGARDLESS;
    bill.due = forget(bill.due);
#pragma unroll
    for (int index = 0; index < KEYED_GAUGES; index++)
        bill.places[index] = tag_in_unit(claim->tags[index / UNITS], index % UNITS);
    if (is_due(&bill, SOURCE_PACKETS))
        bill.source = table_find(&bill.places[SOURCE_PACKETS]);

    enum packet_reason reason = check_all(&bill);
    return reason == REASON_PASSED ? commit_all(&bill) : reason;
}
