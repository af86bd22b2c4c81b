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
    SOURCE_PACKETS = GAUGE(LEVEL_SOURCE, UNIT_PACKETS),
    NETWORK_PACKETS = GAUGE(LEVEL_NETWORK, UNIT_PACKETS),
};

/* Sets of gauges. */
enum {
    NEW_SOURCE_GAUGES = ((1 << UNITS) - 1) << GAUGE(LEVEL_NEW_SOURCES, 0),
    BYTE_GAUGES = 0x55 << UNIT_BYTES,
};

/* What a packet asks of a rule. */
struct bill {
    const struct filter_rule *rule;
    __u64 now;
    __u64 bytes;
    __u64 due;         /* a bit for each gauge that applies */
    __u64 source_word; /* of the source's packet gauge; 0 if the source is not known */
    __u64 places[KEYED_GAUGES];
    __u64 costs[GAUGES];
};

INLINE __u64 gauges_of(const struct filter_rule *rule)
{
    /* Through the second mask the verifier deletes the code of gauges that no rule has. */
    return rule->gauges_used & config.gauges_used;
}

INLINE bool is_due(const struct bill *bill, int gauge)
{
    return bill->due & 1 << gauge;
}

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

INLINE __u64 *shared_bucket(const struct filter_rule *rule, int gauge)
{
    __u64 slot = opaque(rule->slot);

    return likely(slot < SLOTS) ? &state.shared[slot].words[gauge - KEYED_GAUGES] : NULL;
}

/* Of a gauge that has been checked; NULL for a prefix that has no entry. */
INLINE __u64 *bucket_of(const struct bill *bill, int gauge)
{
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
        return bill->due & NEW_SOURCE_GAUGES ? TOP_GRADE : 0;
    return grade_of_idleness((__s64)(bill->rule->gauges[SOURCE_PACKETS].step - config.tick) -
                                 word_debt(bill->source_word, bill->now),
                             cost);
}

/* The reserve is kept from the moment that a known, light source finds half of the burst gone,
 * until the bucket is full again. So a lone sender, or a flood of strangers, can use all of it. */
INLINE bool total_allows(const struct bill *bill, int gauge, __u64 *bucket, __u64 word)
{
    __u64 capacity = bill->rule->gauges[gauge].capacity, cost = bill->costs[gauge];
    __s64 debt = word_debt(word, bill->now);

    if (likely(debt_allows(debt, cost, capacity / 2)))
        return true;

    /* A fragment that follows its first is not worth losing the datagram for. */
    __u64 grade = is_due(bill, SOURCE_PACKETS) ? grade_of(bill, cost) : TOP_GRADE;
    if (word & WORD_OVER)
        capacity -= capacity / 2 / TOP_GRADE * (TOP_GRADE - grade);
    else if (grade && !is_newcomer(bill))
        mark_over(bill, gauge, bucket, word);
    return debt_allows(debt, cost, capacity);
}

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
    __u64 word = bucket ? read_settled(bill, index, bucket) : 0;

    bill->costs[index] = cost_of(bill, index, word);
    if (!bucket)
        return REASON_PASSED;
    if (index == SOURCE_PACKETS && word) {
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
    __u64 *bucket = bucket_of(bill, index);

    if (index >= KEYED_GAUGES) {
        standing = 0;
    } else if (bucket) {
        standing |= WORD_RETURNED;
    } else {
        bucket = table_enter(&bill->places[index], index, bill->now);
    }
    return !bucket || spend(bucket, gauge, bill->costs[index], bill->now, standing) ||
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

INLINE __u64 tag_for(const struct filter_rule *rule, int gauge, const struct packet *packet)
{
    return tag_of(rule, gauge, packet->family, packet->source, config.mixers);
}

/* The source's packet gauge has its place, and the other keyed gauges their tags. */
INLINE enum packet_reason check_all(struct bill *bill)
{
#pragma unroll
    for (int index = 0; index < GAUGES; index++) {
        enum packet_reason reason = is_due(bill, index) ? check(bill, index) : REASON_PASSED;

        if (unlikely(reason != REASON_PASSED))
            return reason;
    }
    return REASON_PASSED;
}

/* From wide to narrow, so that a race lost on a shared bucket has made no entry yet. */
INLINE enum packet_reason commit_all(struct bill *bill)
{
    __u64 standing = bill->source_word & WORD_ESTABLISHED || is_calm(bill) ? WORD_ESTABLISHED : 0;

#pragma unroll
    for (int index = GAUGES - 1; index >= 0; index--) {
        if (is_due(bill, index) && unlikely(!commit(bill, index, standing))) {
            refund(bill, index);
            return index / UNITS;
        }
    }
    return REASON_PASSED;
}

INLINE enum packet_reason settle_bill(struct bill *bill)
{
    enum packet_reason reason = check_all(bill);

    return reason == REASON_PASSED ? commit_all(bill) : reason;
}

enum {
    UNDECIDED = REASONS
};

/* Two cases make up nearly every flood, and need no bill: a source that is still over its packet
 * limit, and a rule that has no other limit. */
INLINE __u32 charge_source_alone(const struct filter_rule *rule, __u64 place, __u64 *bucket,
                                 __u64 now)
{
    const struct gauge *gauge = &rule->gauges[SOURCE_PACKETS];
    __u64 standing = 0;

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
    return !bucket || spend(bucket, gauge, gauge->step, now, standing) ? REASON_PASSED
                                                                       : REASON_PER_SOURCE;
}

/* For a rule that limits only packets. One that limits bytes too is left UNDECIDED, unless the
 * source is over its packet limit: a second copy of all that is more than Linux 6.1 can verify. */
INLINE __u32 charge_quickly(const struct filter_rule *rule, const struct packet *packet)
{
    __u64 source = tag_for(rule, SOURCE_PACKETS, packet), network = 0;

    if (unlikely(gauges_of(rule) & 1 << NETWORK_PACKETS)) {
        network = tag_for(rule, NETWORK_PACKETS, packet);
        table_touch(network);
    }

    __u64 *bucket = table_find(&source), now = rule_clock(rule);
    __u32 reason = charge_source_alone(rule, source, bucket, now);
    if (likely(reason != UNDECIDED) || gauges_of(rule) & BYTE_GAUGES)
        return reason;
    return settle_bill(
        &(struct bill){.rule = rule,
                       .now = now,
                       .due = gauges_of(rule) & ~BYTE_GAUGES,
                       .places = {[SOURCE_PACKETS] = source, [NETWORK_PACKETS] = network}});
}

/* A bit of `how`, above the family: a fragment that follows its datagram's first counts as no
 * packet and no newcomer. */
enum {
    CHARGE_FOLLOWS = 2
};

/* For any rule and packet. Returns the reason. */
VERIFIED_ONCE int charge_in_full(__u32 number, __u64 high, __u64 low, __u32 bytes, __u32 how)
{
    struct packet packet = {.source = {high, low}, .family = opaque(how) & 1};
    struct bill bill = {.rule = rule_numbered(number), .bytes = bytes};

    if (!bill.rule)
        return REASON_PASSED;
    bill.now = rule_clock(bill.rule);
    bill.due =
        gauges_of(bill.rule) & (how & CHARGE_FOLLOWS ? BYTE_GAUGES & ~NEW_SOURCE_GAUGES : ~0);
#pragma unroll
    for (int index = 0; index < KEYED_GAUGES; index++)
        if (is_due(&bill, index))
            bill.places[index] = tag_for(bill.rule, index, &packet);
    if (is_due(&bill, SOURCE_PACKETS))
        table_find(&bill.places[SOURCE_PACKETS]);
    return settle_bill(&bill);
}
