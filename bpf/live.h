/* Live rules: they come and go in a map, with no new program. A packet meets every one that matches
 * it, and then goes on to the policy's rules, so they only ever refuse more. */
#pragma once

#include "classify.h"
#include "count.h"
#include "rank.h"

INLINE struct live_rules *live_rules_now(void)
{
    return lookup(&live_rules, 0);
}

/* ---- Matching ---- */

INLINE __u32 narrow_live(const struct live_rules *live, __u32 terms, enum number_field field,
                         __u32 number)
{
    __u64 at = first_number(field) + (opaque(number) & (number_range(field) - 1));

    if (terms & live->with_number[field])
        terms &= live->numbers[at] | ~live->with_number[field];
    return verifier_barrier(terms);
}

INLINE __u32 terms_of_interface(const struct live_rules *live, __u32 index)
{
#pragma nounroll
    for (__u64 i = 0; i < LIVE_INTERFACES; i++)
        if (ELEMENT(live->interfaces, i).index == index)
            return ELEMENT(live->interfaces, i).terms;
    return 0;
}

_Static_assert(NUMBER_FIELDS == 7, "a new field must be tested below, or live rules ignore it");

/* Those of `terms` that the packet's headers fit, but for its addresses. */
SUBPROGRAM int narrow_live_by_headers(frame_t *frame, const struct packet *packet, __u32 terms)
{
    const struct live_rules *live = live_rules_now();
    struct header_copy copy;

    if (!packet || !live)
        return 0;
    terms = narrow_live(live, terms, FIELD_SOURCE_PORT, bpf_ntohs(packet->transport.source_port));
    terms = narrow_live(live, terms, FIELD_LENGTH, length_of(packet));
    terms = narrow_live(live, terms, FIELD_TCP_FLAGS, packet->tcp_flags);
    terms = narrow_live(live, terms, FIELD_FRAGMENT, packet->piece != PIECE_WHOLE);
    if (terms & live->with_number[FIELD_TTL])
        terms = narrow_live(live, terms, FIELD_TTL, ttl_of(frame, packet, &copy));
    if (terms & live->with_number[FIELD_WINDOW])
        terms = narrow_live(live, terms, FIELD_WINDOW, window_of(frame, packet, &copy));
    if (terms & live->with_interface)
        terms &= terms_of_interface(live, frame_interface(frame)) | ~live->with_interface;
    return (int)terms;
}

INLINE bool is_before(struct wire_address a, struct wire_address b)
{
    return a.high < b.high || (a.high == b.high && a.low < b.low);
}

SUBPROGRAM int has_live_address(frame_t *frame, const struct packet *packet, __u64 number,
                                __u64 side)
{
    const struct live_rules *live = live_rules_now();
    struct header_copy copy;

    if (!packet || !live)
        return false;

    const struct live_term *term = &ELEMENT(live->terms, number);
    const struct live_range *ranges = ELEMENT(term->ranges, side);
    struct wire_address address =
        side == SIDE_SOURCE ? packet->source : destination_of(frame, packet, &copy);
    __u64 count = ELEMENT(term->range_counts, side), at = 0;

    if (side == SIDE_SOURCE ? packet->family == FAMILY_IPV4 : !packet->is_ipv6)
        address = (struct wire_address){0, 0xffffULL << 32 | address.high >> 32};
#pragma nounroll
    for (__u64 step = LIVE_RANGES / 2; step; step /= 2) {
        if (at + step < count && !is_before(address, ranges[opaque(at + step) % LIVE_RANGES].first))
            at += step;
        at = verifier_barrier(at);
    }

    const struct live_range *range = &ranges[opaque(at) % LIVE_RANGES];
    return count && !is_before(address, range->first) && !is_before(range->last, address);
}

SUBPROGRAM int has_live_payload(frame_t *frame, const struct packet *packet, __u64 number)
{
    const struct live_rules *live = live_rules_now();

    if (!packet || !live)
        return false;

    const struct live_term *term = &ELEMENT(live->terms, number);
    __u32 start = verifier_barrier(payload_start(frame, packet));
#pragma nounroll
    for (__u64 i = 0; i < LIVE_PAYLOADS && i < term->payload_count; i++)
        if (payload_fits(frame, start, packet->ip_at + packet->ip_length,
                         &ELEMENT(term->payloads, i)))
            return true;
    return false;
}

/* ---- Limiting ---- */

/* The entry that has been full for longest gives way, so sources that are being dropped stay. NULL
 * if another core has taken it at the same moment. */
INLINE struct table_entry *live_admit(struct table_line *line, __u64 key)
{
    __u64 least = ~0ULL;

    for (__u64 way = 0; way < WAYS; way++) {
        __u64 order = (READ_ONCE(line->entries[way].full_at) & ~3ULL) | way;

        least = order < least ? order : least;
    }
    least = opaque(least & 3);
    if (least < WAYS)
        line_replace(line, least, (union entry_head){key});
    return line_find(line, key);
}

/* By the policy's rule that would take the packet, as a live rule remembers no standing. */
SUBPROGRAM int is_trusted_by_policy(const struct packet *packet, __u64 policy_rule)
{
    const struct filter_rule *rule = rule_numbered(policy_rule);

    if (!packet)
        return false;
    if (rule) {
        struct position source = table_find(key_at(rule, LEVEL_SOURCE, packet));

        if (source.line && head_of(source.entry).standing >= STANDING_LONG)
            return true;
    }
    return is_address_proven(packet, tick_clock());
}

enum { CHARGE_SPENDS = 1, CHARGE_TRUSTED = 2 };
enum { MILLISECOND_NS = 1000000 };

/* A shared level that is dropping keeps the last quarter of its burst for trusted sources, so they
 * get its rate first. */
INLINE __u64 live_capacity(const struct live_meter *meter, __u64 now, __u64 how)
{
    __u64 capacity = meter->meter.capacity, refused_at = READ_ONCE(meter->refused_at);

    return how & CHARGE_TRUSTED || !refused_at ||
                   debt_at(now, refused_at) > capacity + MILLISECOND_NS
               ? capacity
               : capacity - capacity / 4;
}

/* REASON_PASSED if meter `index` of a term has room for the packet, or else its level. */
SUBPROGRAM int charge_live_meter(const struct packet *packet, __u64 number, __u64 index, __u64 now,
                                 __u64 how)
{
    struct live_rules *live = live_rules_now();

    if (!packet || !live)
        return REASON_PASSED;

    struct live_meter *meter = &ELEMENT(ELEMENT(live->terms, number).meters, index);
    __u64 *full_at = &meter->full_at, capacity = live_capacity(meter, now, how);
    __u64 cost =
        meter_cost(&meter->meter, meter->unit == UNIT_BYTES ? packet->bytes : segments_of(packet),
                   meter->meter.fraction ? bpf_get_prandom_u32() : 0);

    if (meter->level != LEVEL_TOTAL) {
        __u64 key = table_key(&ELEMENT(meter->keyings, packet->family), true, packet->source,
                              config.hash_key);
        struct table_line *line = live_line(live, key);
        struct table_entry *entry = line_find(line, key);

        if (!entry && (!(how & CHARGE_SPENDS) || !(entry = live_admit(line, key))))
            return REASON_PASSED;
        full_at = &entry->full_at;
    }
    if (fits(debt_at(READ_ONCE(*full_at), now), cost, capacity))
        return !(how & CHARGE_SPENDS) || spend(full_at, cost, capacity, now) ? REASON_PASSED
                                                                             : meter->level;
    if (meter->level != LEVEL_SOURCE && debt_at(now, READ_ONCE(meter->refused_at)) > MILLISECOND_NS)
        WRITE_ONCE(meter->refused_at, now);
    return meter->level;
}

/* Checks from narrow to wide and spends on the way back, so that a drop costs no allowance. */
INLINE enum packet_reason charge_live(const struct packet *packet, __u64 number, __u64 policy_rule)
{
    const struct live_rules *live = live_rules_now();
    __u64 count = live ? ELEMENT(live->terms, number).meter_count : 0, trust = 0;

    if (!count)
        return REASON_ACTION;
    if (ELEMENT(ELEMENT(live->terms, number).meters, count - 1).level != LEVEL_SOURCE)
        trust = verifier_barrier(is_trusted_by_policy(packet, policy_rule) ? CHARGE_TRUSTED : 0);

    __u64 now = precise_clock(), reason = REASON_PASSED;
#pragma nounroll
    for (__u64 step = 0; step < 2 * LIVE_METERS && step + 1 < 2 * count; step++) {
        reason = charge_live_meter(packet, number, step < count ? step : 2 * count - 2 - step, now,
                                   trust | (step + 1 >= count ? CHARGE_SPENDS : 0));
        if (reason != REASON_PASSED)
            break;
        count = verifier_barrier(count);
    }
    return reason;
}

/* Returns whether the packet is dropped. */
SUBPROGRAM int count_live(frame_t *frame, const struct packet *packet, __u64 number, __u64 reason)
{
    const struct live_rules *live = live_rules_now();
    struct cpu_slot *cpu = lookup(&live_slots, number);
    __u32 slot = FIRST_LIVE_SLOT + number;

    if (!packet || !live || !cpu || reason >= REASONS)
        return false;
    if (reason != REASON_PASSED && ELEMENT(live->terms, number).refusal == VERDICT_DROP &&
        config.refusal == VERDICT_DROP) {
        count(frame, packet, slot, cpu, reason, VERDICT_DROP);
        return true;
    }
    /* The packet is sampled where its way ends. */
    add_to_tally(&cpu->counters.tallies[reason], packet);
    if (unlikely(*capture_mask(reason)) && READ_ONCE(state.capture.slot) == slot)
        observe(frame, packet, slot, fate_of(reason, VERDICT_PASS), false);
    return false;
}

/* ---- All of it ---- */

/* Once the last rule has ended, no packet comes here again. A rule that is added at that moment
 * has raised the word, and the swap fails. */
INLINE bool live_rules_have_ended(void)
{
    __u32 until = READ_ONCE(state.live_until);

    if (likely(boot_clock() >> LIVE_UNTIL_SHIFT < until))
        return false;
    __sync_val_compare_and_swap(&state.live_until, until, 0);
    return true;
}

INLINE __u32 narrow_live_by_unsolicited(frame_t *frame, const struct packet *packet,
                                        const struct live_rules *live, __u32 terms)
{
    struct header_copy copy;

    if (!(terms & live->with_number[FIELD_UNSOLICITED]))
        return terms;
    return narrow_live(live, terms, FIELD_UNSOLICITED,
                       USES(numbers[FIELD_UNSOLICITED]) && is_unsolicited(frame, packet, &copy));
}

INLINE bool term_holds(frame_t *frame, const struct packet *packet, const struct live_term *term,
                       __u64 number)
{
    return (!term->has_ranges[SIDE_SOURCE] ||
            has_live_address(frame, packet, number, SIDE_SOURCE)) &&
           (!term->has_ranges[SIDE_DESTINATION] ||
            has_live_address(frame, packet, number, SIDE_DESTINATION)) &&
           (!term->payload_count || has_live_payload(frame, packet, number));
}

/* Returns the terms of the rules in force that match. */
SUBPROGRAM int match_live_rules(frame_t *frame, const struct packet *packet)
{
    const struct live_rules *live = live_rules_now();

    if (!packet || !live || live_rules_have_ended())
        return 0;

    __u64 service = opaque(packet->service);
    __u32 terms = service < SERVICES ? READ_ONCE(live->active) & live->services[service] : 0;
    __u32 rules = 0;
    if (!terms)
        return 0;
    terms = narrow_live_by_headers(frame, packet, terms);
    terms = narrow_live_by_unsolicited(frame, packet, live, terms);
#pragma nounroll
    for (int i = 0; i < LIVE_TERMS && terms; i++) {
        __u64 number = ELEMENT(config.bit_numbers, bit_hash(terms & -terms));
        const struct live_term *term = &ELEMENT(live->terms, number);

        if (term_holds(frame, packet, term, number)) {
            if (!term->parent && boot_clock() < READ_ONCE(term->ends))
                rules |= terms & -terms;
            terms &= ~term->parent;
        }
        terms = verifier_barrier(terms & (terms - 1));
        rules = verifier_barrier(rules);
    }
    return (int)rules;
}

/* Returns whether one drops the packet, which it has then counted. */
SUBPROGRAM int apply_live_rules(frame_t *frame, const struct packet *packet, __u32 rules,
                                __u64 policy_rule)
{
    if (!packet)
        return false;
#pragma nounroll
    for (__u64 number = 0; number < LIVE_TERMS && rules >> number; number++) {
        if (rules >> number & 1 &&
            count_live(frame, packet, number,
                       verifier_barrier(charge_live(packet, number, policy_rule))))
            return true;
        rules = verifier_barrier(rules);
    }
    return false;
}

/* The caller's frame leaves 192 bytes of stack: 64 for each of these two, and 128 for whatever they
 * call. Older kernels round each frame up to 32. */
INLINE bool is_dropped_by_live_rule(frame_t *frame, const struct packet *packet, __u32 policy_rule)
{
    if (likely(!READ_ONCE(state.live_until)))
        return false;

    __u32 rules = match_live_rules(frame, packet);
    return rules && apply_live_rules(frame, packet, rules, policy_rule);
}
