/* Holding a packet to a rule's limits: check every gauge, then spend from each. A packet that is
 * dropped spends nothing and takes no entry. */
#pragma once

#include "classify.h"
#include "table.h"

/* When `total` is overrun, up to half of its burst is kept for sources of a higher grade. A source
 * is graded by how many packets `total` has had room for since it last passed one: 0 below 16, and
 * one more for each doubling. */
enum {
    GRADE_ZERO_BITS = 4,
    TOP_GRADE = 16
};

enum {
    SOURCE_PACKETS = GAUGE(LEVEL_SOURCE, UNIT_PACKETS)
};

/* What a packet asks of a rule. */
struct bill {
    const struct filter_rule *rule;
    __u64 now;
    __u64 units[UNITS];
    __u64 tags[KEYED_GAUGES];
    __u64 costs[GAUGES];
    __u64 source_word; /* of the source's packet gauge; 0 if the source is not known */
    __u64 due;         /* a bit for each gauge to spend from */
};

INLINE __u64 rule_clock(const struct filter_rule *rule)
{
    if (uses(FEATURE_GIVEN_TIME | FEATURE_PRECISE)) {
        if (uses(FEATURE_GIVEN_TIME))
            return READ_ONCE(state.given_time);
        if (rule->precise)
            return bpf_ktime_get_ns();
    }
    return bpf_jiffies64() * config.tick - config.tick_offset;
}

/* NULL for a prefix that has no entry. */
INLINE __u64 *bucket_of(const struct bill *bill, int gauge)
{
    if (gauge < KEYED_GAUGES)
        return table_find(bill->tags[gauge]);

    __u64 slot = opaque(bill->rule->slot);
    return slot < SLOTS ? &state.shared[slot].words[gauge - KEYED_GAUGES] : NULL;
}

/* A core that loses this race finds the word settled by the winner. */
INLINE __u64 read_settled(const struct bill *bill, int gauge, __u64 *bucket)
{
    __u64 word = READ_ONCE(*bucket);
    __u64 settled = word_settle(word, &bill->rule->gauges[gauge], bill->rule->block, bill->now);

    if (likely(settled == word))
        return word;

    __u64 found = __sync_val_compare_and_swap(bucket, word, settled);
    return found == word ? settled : found;
}

/* Only the first drop writes, so cores do not fight over a flooded source. If the swap loses to a
 * passing packet, the next drop makes the mark. */
INLINE void mark_over(const struct bill *bill, int gauge, __u64 *bucket, __u64 word)
{
    __u64 marked = word | WORD_OVER;

    if (gauge / UNITS == LEVEL_SOURCE && bill->rule->block)
        marked = word_of(bill->now + bill->rule->block,
                         (word & WORD_STANDING) | WORD_OVER | WORD_BLOCKED);
    if (marked != word)
        __sync_val_compare_and_swap(bucket, word, marked);
}

VERIFIED_ONCE __u32 grade_of_idleness(__s64 idle, __u64 cost)
{
    __u64 turns = idle > 0 && cost ? (__u64)idle / cost >> GRADE_ZERO_BITS : 0;
    __u32 grade = 0;

    for (; turns && grade < TOP_GRADE; turns >>= 1)
        grade++;
    return grade;
}

INLINE bool is_newcomer(const struct bill *bill)
{
    return !bill->source_word;
}

/* Newcomers rank high for as long as `new_sources` has room for them. A rule without that level has
 * an advisory one, so that forged sources cannot take more than half of `total` from known ones. */
INLINE __u32 grade_of(const struct bill *bill, __u64 cost)
{
    if (is_newcomer(bill))
        return bill->due >> GAUGE(LEVEL_NEW_SOURCES, 0) & ((1 << UNITS) - 1) ? TOP_GRADE : 0;
    return grade_of_idleness((__s64)bill->rule->gauges[SOURCE_PACKETS].step -
                                 word_debt(bill->source_word, bill->now),
                             cost);
}

/* The reserve is kept from the moment that a known, light source is refused until the bucket is
 * full again. So a lone sender, or a flood of strangers, can use the whole burst. */
INLINE bool total_allows(const struct bill *bill, int gauge, __u64 *bucket, __u64 word)
{
    __u64 capacity = bill->rule->gauges[gauge].capacity, cost = bill->costs[gauge];
    __s64 debt = word_debt(word, bill->now);

    if (likely(debt_allows(debt, cost, word & WORD_OVER ? capacity / 2 : capacity)))
        return true;

    __u64 grade = bill->units[UNIT_PACKETS] ? grade_of(bill, cost) : TOP_GRADE;
    if (word & WORD_OVER)
        return debt_allows(debt, cost, capacity - capacity / 2 / TOP_GRADE * (TOP_GRADE - grade));
    if (grade && !is_newcomer(bill))
        mark_over(bill, gauge, bucket, word);
    return false;
}

INLINE enum packet_reason check(struct bill *bill, int index)
{
    const struct gauge *gauge = &bill->rule->gauges[index];
    __u64 *bucket = bucket_of(bill, index);
    __u64 word = bucket ? read_settled(bill, index, bucket) : 0;
    __u64 chance = gauge->fraction ? mix(word ^ bill->now, config.mixers) >> 32 : 0;

    bill->costs[index] = gauge_cost(gauge, bill->units[index % UNITS], chance);
    if (index == SOURCE_PACKETS)
        bill->source_word = word;
    if (word & WORD_BLOCKED)
        return REASON_BLOCK;
    if (bucket && index / UNITS == LEVEL_TOTAL) {
        if (!total_allows(bill, index, bucket, word))
            return REASON_TOTAL;
    } else if (bucket &&
               !debt_allows(word_debt(word, bill->now), bill->costs[index], gauge->capacity)) {
        if (gauge->advisory)
            return REASON_PASSED;
        mark_over(bill, index, bucket, word);
        return index / UNITS;
    }
    bill->due |= 1 << index;
    return REASON_PASSED;
}

/* Wait-free on any number of cores. A full bucket restarts from now by one swap; whoever loses it
 * finds a bucket in debt, and adds to that. An addition that overdraws is taken back, and may
 * meanwhile refuse a packet on another core that the bucket only just had room for. */
INLINE bool spend(__u64 *bucket, const struct gauge *gauge, __u64 cost, __u64 now, __u64 standing)
{
    __u64 word = READ_ONCE(*bucket);

    if (word_debt(word, now) <= 0) {
        __u64 next = word_of(now + cost, (word & WORD_STANDING) | standing | gauge->generation);

        if (next == word || __sync_val_compare_and_swap(bucket, word, next) == word)
            return true;
    }
    word = __sync_fetch_and_add(bucket, word_of(cost, 0));
    if (unlikely(word & WORD_BLOCKED ||
                 !debt_allows(word_debt(word, now), cost, gauge->capacity))) {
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
    bool limited = false;

#pragma unroll
    for (int index = GAUGE(LEVEL_NEW_SOURCES, 0); index < GAUGE(LEVEL_TOTAL, 0); index++) {
        __u64 capacity = bill->rule->gauges[index].capacity;
        const __u64 *bucket = config.gauges_used >> index & 1 ? bucket_of(bill, index) : NULL;

        if (bucket && capacity && word_debt(READ_ONCE(*bucket), bill->now) > (__s64)(capacity / 2))
            return false;
        limited |= bucket && capacity;
    }
    return limited;
}

INLINE bool commit(const struct bill *bill, int index, __u64 standing)
{
    __u64 *bucket = bucket_of(bill, index);

    if (index < KEYED_GAUGES && bucket) {
        standing |= WORD_RETURNED;
    } else if (index < KEYED_GAUGES) {
        table_admit(bill->tags[index], bill->now);
        bucket = bucket_of(bill, index);
    }
    return !bucket || spend(bucket, &bill->rule->gauges[index], bill->costs[index], bill->now,
                            index < KEYED_GAUGES ? standing : 0);
}

INLINE bool is_due(const struct bill *bill, int index)
{
    return config.gauges_used >> index & 1 && bill->due >> index & 1;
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

INLINE bool applies(const struct bill *bill, int index)
{
    if (!(config.gauges_used >> index & 1) || !bill->rule->gauges[index].capacity ||
        !bill->units[index % UNITS])
        return false;
    return index / UNITS != LEVEL_NEW_SOURCES || (is_newcomer(bill) && bill->units[UNIT_PACKETS]);
}

/* Bits of `charge`'s last argument, above the family. A fragment that follows its datagram's first
 * counts as no packet. */
enum {
    CHARGE_FOLLOWS = 2
};

/* Returns the reason. */
VERIFIED_ONCE int charge(__u32 number, __u64 high, __u64 low, __u32 bytes, __u32 how)
{
    struct bill bill = {.rule = rule_numbered(number), .units = {!(how & CHARGE_FOLLOWS), bytes}};
    __u64 family = opaque(how) & 1, lost = GAUGES;

    if (!bill.rule)
        return REASON_PASSED;
    bill.now = rule_clock(bill.rule);
    bill.due = opaque(0) | bill.now >> 63; /* zero, which the verifier must not track bit by bit */

#pragma unroll
    for (int index = 0; index < GAUGES; index++) {
        if (!applies(&bill, index))
            continue;
        if (index < KEYED_GAUGES)
            bill.tags[index] =
                tag_of(bill.rule, index, family, (struct wire_address){high, low}, config.mixers);

        enum packet_reason reason = check(&bill, index);
        if (reason != REASON_PASSED)
            return reason;
    }

    __u64 standing = bill.source_word & WORD_ESTABLISHED || is_calm(&bill) ? WORD_ESTABLISHED : 0;

    /* From wide to narrow, so that a race lost on a shared bucket has made no entry yet. */
#pragma unroll
    for (int index = GAUGES - 1; index >= 0; index--) {
        if (lost == GAUGES && is_due(&bill, index) && !commit(&bill, index, standing) &&
            !bill.rule->gauges[index].advisory)
            lost = index;
    }
    if (likely(lost == GAUGES))
        return REASON_PASSED;
    refund(&bill, lost);
    return lost / UNITS;
}

/* The answer for a source that is known to be over its packet limit, without the call to `charge`:
 * that is nearly every packet of a flood from real addresses. REASON_PASSED means "ask". */
INLINE enum packet_reason still_refused(const struct filter_rule *rule, const struct packet *packet)
{
    const struct gauge *gauge = &rule->gauges[SOURCE_PACKETS];
    const __u64 *bucket =
        table_find(tag_of(rule, SOURCE_PACKETS, packet->family, packet->source, config.mixers));

    if (!bucket)
        return REASON_PASSED;

    __u64 word = READ_ONCE(*bucket);
    if (!(word & WORD_OVER))
        return REASON_PASSED;

    __s64 debt = word_debt(word, rule_clock(rule));
    if (unlikely(word & WORD_BLOCKED))
        return debt > 0 && (__u64)debt <= rule->block ? REASON_BLOCK : REASON_PASSED;
    if (rule->block || (word & WORD_GENERATION) != gauge->generation)
        return REASON_PASSED;
    return debt_allows(debt, gauge->step, gauge->capacity) ? REASON_PASSED : REASON_PER_SOURCE;
}
