/* Which rule decides a packet. No rule is walked: a table gives the answer for the packet's
 * service or, where other fields matter, a set of rules that each such field narrows. */
#pragma once

#include "lists.h"
#include "unsolicited.h"

INLINE void narrow(struct rule_set *candidates, const struct rule_set *accepting)
{
    if (unlikely(!accepting))
        return;
    candidates->words[0] &= accepting->words[0];
    if (USES(many_rules))
        for (int i = 1; i < MAX_RULES / 64; i++)
            candidates->words[i] &= accepting->words[i];
}

INLINE void narrow_by_number(struct rule_set *candidates, enum number_field field, __u32 number)
{
    const struct number_page *page;

    page = lookup(&number_pages, (first_number(field) + number) / (sizeof page->sets / 2));
    if (likely(page))
        narrow(candidates, lookup(&rule_sets, ELEMENT(page->sets, number)));
}

/* BPF cannot count trailing zeros. */
INLINE __u32 first_rule(const struct rule_set *candidates)
{
#pragma unroll
    for (int i = 0; i < MAX_RULES / 64; i++) {
        __u64 word = candidates->words[i];

        if (word)
            return i * 64 + config.bit_numbers[bit_hash(word & -word)];
    }
    return RULE_NONE;
}

INLINE __u64 term_bit(const struct rule_set *set, __u64 term)
{
    return ELEMENT(set->words, term / 64) >> term % 64 & 1;
}

/* Where the data begins: behind a TCP, UDP or ICMP header, or else behind the IP headers. */
INLINE __u32 payload_start(frame_t *frame, const struct packet *packet)
{
    enum { TCP_DATA_OFFSET_AT = 12 };
    __u8 words = 0;

    if (packet->service >= SERVICE_UDP)
        return packet->transport_at + (packet->service < SERVICE_OTHER ? 8 : 0);
    frame_load(frame, packet->transport_at + TCP_DATA_OFFSET_AT, &words, 1);
    return packet->transport_at + (words >> 4) * 4;
}

INLINE bool payload_fits(frame_t *frame, __u32 start, __u32 end, const struct payload_test *test)
{
    __u64 words[LONGEST_PAYLOAD / 8] = {0}, differences = 0;

    if (start + test->offset + test->length > end ||
        frame_load(frame, start + test->offset, words,
                   opaque((opaque(test->length - 1) & (LONGEST_PAYLOAD - 1)) + 1)))
        return false;
    for (int i = 0; i < LONGEST_PAYLOAD / 8; i++)
        differences |= words[i] ^ test->words[i];
    return !differences;
}

SUBPROGRAM int has_payload(frame_t *frame, __u32 start, __u32 end, __u64 number)
{
    return payload_fits(frame, start, end, &ELEMENT(config.payloads, number));
}

SUBPROGRAM int narrow_by_payload(frame_t *frame, const struct packet *packet,
                                 struct rule_set *candidates)
{
    struct rule_set asking;

    if (!packet || !candidates)
        return 0;
    for (int i = 0; i < MAX_RULES / 64; i++) {
        asking.words[i] = candidates->words[i] & config.with_payload.words[i];
        candidates->words[i] ^= asking.words[i];
    }

    __u32 start = verifier_barrier(payload_start(frame, packet));
#pragma nounroll
    for (__u64 i = 0; i < MAX_PAYLOADS && i < config.payload_count; i++) {
        __u64 term = ELEMENT(config.payloads, i).term;

        if (term_bit(&asking, term) &&
            has_payload(frame, start, packet->ip_at + packet->ip_length, i))
            ELEMENT(candidates->words, term / 64) |= 1ULL << term % 64;
    }
    return 0;
}

/* From the innermost out, each `not` match that holds takes its parent out of the set. */
SUBPROGRAM int apply_negations(struct rule_set *candidates)
{
    if (!candidates)
        return 0;
#pragma nounroll
    for (__u64 term = config.term_count; term-- > config.rule_count;) {
        __u64 holds = term_bit(candidates, term), parent = ELEMENT(config.parents, term);

        ELEMENT(candidates->words, parent / 64) &= ~(holds << parent % 64);
        ELEMENT(candidates->words, term / 64) ^= holds << term % 64;
    }
    return 0;
}

INLINE __u32 first_rule_if(const struct rule_set *candidates, bool unsolicited)
{
    struct rule_set left = *candidates;

    if (USES(numbers[FIELD_UNSOLICITED]))
        narrow_by_number(&left, FIELD_UNSOLICITED, unsolicited);
    if (BRANCH(config.term_count > config.rule_count))
        apply_negations(&left);
    return verifier_barrier(first_rule(&left));
}

INLINE __u32 ttl_of(frame_t *frame, const struct packet *packet, struct header_copy *copy)
{
    __u64 at = packet->is_ipv6 ? offsetof(struct ipv6hdr, hop_limit) : offsetof(struct iphdr, ttl);
    const __u8 *ttl = header_at(frame, (packet->ip_at + at) & OFFSET_MASK, 1, copy);

    return verifier_barrier(ttl ? *ttl : 0) % BYTE_RANGE;
}

/* 0 unless it is TCP. */
INLINE __u32 window_of(frame_t *frame, const struct packet *packet, struct header_copy *copy)
{
    if (packet->service >= SERVICE_UDP)
        return 0;

    const __be16 *window =
        header_at(frame, (packet->transport_at + TCP_WINDOW_AT) & OFFSET_MASK, 2, copy);
    return verifier_barrier(window ? bpf_ntohs(*window) : 0) % NUMBER_RANGE;
}

INLINE void narrow_by_headers(frame_t *frame, const struct packet *packet,
                              struct rule_set *candidates, struct header_copy *copy)
{
    if (USES(lists[SIDE_DESTINATION])) {
        const struct boundary *destination =
            find_boundary(SIDE_DESTINATION, packet->is_ipv6, destination_of(frame, packet, copy));

        if (likely(destination))
            narrow(candidates, lookup(&rule_sets, destination->set));
    }
    if (USES(numbers[FIELD_TTL]))
        narrow_by_number(candidates, FIELD_TTL, ttl_of(frame, packet, copy));
    if (USES(numbers[FIELD_FRAGMENT]))
        narrow_by_number(candidates, FIELD_FRAGMENT, packet->piece != PIECE_WHOLE);
    if (unlikely(packet->piece == PIECE_LATER))
        return;
    if (USES(numbers[FIELD_SOURCE_PORT]))
        narrow_by_number(candidates, FIELD_SOURCE_PORT, bpf_ntohs(packet->transport.source_port));
    if (USES(numbers[FIELD_LENGTH]))
        narrow_by_number(candidates, FIELD_LENGTH, length_of(packet));
    if (USES(numbers[FIELD_WINDOW]))
        narrow_by_number(candidates, FIELD_WINDOW, window_of(frame, packet, copy));
    if (USES(numbers[FIELD_TCP_FLAGS]))
        narrow_by_number(candidates, FIELD_TCP_FLAGS, packet->tcp_flags);
    if (BRANCH(config.payload_count))
        narrow_by_payload(frame, packet, candidates);
}

enum { NO_SET = -1 };

/* `source_set` is the number of the set of rules that accept the packet's source, or NO_SET if no
 * list names it. */
INLINE __u32 classify(frame_t *frame, const struct packet *packet, __u32 source_set,
                      struct header_copy *copy)
{
    __u64 service = opaque(packet->service);
    __u32 answer = likely(service < SERVICES) ? config.services[service] : RULE_NONE;
    __u32 solicited, unsolicited;

    if (likely(answer < ANSWER_FORK))
        return answer;
    if (USES(numbers[FIELD_UNSOLICITED]) && likely(answer < ANSWER_SET)) {
        const struct fork *fork = &ELEMENT(config.forks, answer - ANSWER_FORK);

        solicited = fork->rules[false];
        unsolicited = fork->rules[true];
    } else {
        struct rule_set candidates = config.rules_here;

        narrow(&candidates, lookup(&rule_sets, answer - ANSWER_SET));
        if (USES(lists[SIDE_SOURCE]))
            narrow(&candidates,
                   lookup(&rule_sets,
                          source_set == (__u32)NO_SET ? config.set_of_unlisted : source_set));
        narrow_by_headers(frame, packet, &candidates, copy);
        solicited = first_rule_if(&candidates, false);
        if (!USES(numbers[FIELD_UNSOLICITED]))
            return solicited;
        unsolicited = first_rule_if(&candidates, true);
    }
    /* Finding out is dear, so it is done only where it changes the rule. */
    return solicited != unsolicited && is_unsolicited(frame, packet, copy) ? unsolicited
                                                                           : solicited;
}
