/* When `total` is overrun, up to half of its burst is kept for sources of a higher grade. A source
 * is graded by how many packets `total` has had room for since it last passed one: 0 below 16, and
 * one more for each doubling.
 *
 * A rare visit is often a few packets at once, such as the queries for A and AAAA. So a source that
 * passes with a grade to spare gets credit for three more at its heels. The credit is the last two
 * bits of the time in the source's word, which a gauge that `keeps_credit` never needs. */
#pragma once

#include "bill.h"

enum { GRADE_ZERO_BITS = 4, TOP_GRADE = 16 };

INLINE __u64 grade_of_idleness(__s64 idle, __u64 cost)
{
    __u64 turns = idle > 0 && cost ? (__u64)idle / cost >> GRADE_ZERO_BITS : 0;

    if (turns >> TOP_GRADE)
        return TOP_GRADE;
#pragma unroll
    for (int shift = 1; shift < TOP_GRADE; shift *= 2)
        turns |= turns >> shift;
    return lowest_bit(turns + 1);
}

INLINE bool is_newcomer(const struct bill *bill)
{
    return !bill->source_word;
}

INLINE __u64 credit_held(const struct bill *bill)
{
    return bill->source_word >> WORD_FLAG_BITS & FULL_CREDIT;
}

/* Newcomers rank high for as long as `new_sources` has room for them. A rule without that level has
 * an advisory one, so that forged sources cannot take more than half of `total` from known ones. */
INLINE __u64 grade_of(const struct bill *bill, __u64 cost)
{
    if (is_newcomer(bill))
        return owes(bill, NEW_SOURCE_GAUGES) ? TOP_GRADE : 0;
    return grade_of_idleness((__s64)(bill->rule->gauges[SOURCE_PACKETS].step - config.tick) -
                                 word_debt(bill->source_word, bill->now),
                             cost);
}

/* The reserve is kept from the moment that a known, light source finds half of the burst gone,
 * until the bucket is full again. So a lone sender, or a flood of strangers, can use all of it. */
INLINE bool total_allows(struct bill *bill, int gauge, __u64 *bucket, __u64 word)
{
    __u64 capacity = bill->rule->gauges[gauge].capacity, cost = bill->costs[gauge];
    __u64 for_a_grade = capacity / 2 / TOP_GRADE;
    __s64 debt = word_debt(word, bill->now);

    if (likely(debt_allows(debt, cost, capacity / 2)))
        return true;

    __u64 grade = forget(grade_of(bill, cost));
    if (!(word & WORD_OVER)) {
        if (grade && !is_newcomer(bill))
            mark_over(bill, gauge, bucket, word);
    } else if (!grade && credit_held(bill) && bill->rule->gauges[SOURCE_PACKETS].keeps_credit) {
        bill->credit = credit_held(bill) - 1;
    } else {
        capacity -= for_a_grade * (TOP_GRADE - grade);
        bill->credit = debt_allows(debt, cost, capacity - for_a_grade) ? FULL_CREDIT : 0;
    }
    return debt_allows(debt, cost, capacity);
}
