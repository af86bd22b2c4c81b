/* Which rule decides a packet. No rule is walked: a table gives the answer for the packet's
 * service or, where other fields matter, a set of rules that each such field narrows. */
#pragma once

#include "lists.h"
#include "parse.h"

INLINE void narrow(struct rule_set *candidates, __u32 set)
{
    const struct rule_set *accepting = element(&rule_sets, set);

    for (int i = 0; accepting && i < MAX_RULES / 64; i++)
        candidates->words[i] &= accepting->words[i];
}

INLINE void narrow_by_number(struct rule_set *candidates, enum number_field field, __u16 number)
{
    const struct number_table *numbered = element(&numbers, field);

    if (numbered)
        narrow(candidates, numbered->sets[number]);
}

/* BPF cannot count trailing zeros, so this counts the ones below the lowest bit. */
INLINE __u32 lowest_bit(__u64 word)
{
    __u64 ones = opaque(word - 1) & ~word;

    ones -= ones >> 1 & 0x5555555555555555;
    ones = (ones & 0x3333333333333333) + (ones >> 2 & 0x3333333333333333);
    return ((ones + (ones >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

INLINE __u32 first_rule(const struct rule_set *candidates)
{
    for (int i = 0; i < MAX_RULES / 64; i++)
        if (candidates->words[i])
            return i * 64 + lowest_bit(candidates->words[i]);
    return RULE_NONE;
}

/* `source_set` is the set of rules that accept the source. */
INLINE __u32 classify(const struct packet *packet, const struct details *details, __u32 source_set)
{
    __u64 service = opaque(packet->service);
    __u32 answer = likely(service < SERVICES) ? config.services[service] : RULE_NONE;

    if (likely(answer < RULE_NUMBERS))
        return answer;

    const struct rule_set *serving = element(&rule_sets, answer - RULE_NUMBERS);
    if (!serving)
        return RULE_NONE;

    struct rule_set candidates = *serving;
    for (int i = 0; uses(FEATURE_INTERFACES) && i < MAX_RULES / 64; i++)
        candidates.words[i] &= config.rules_here.words[i];
    if (uses(FEATURE_SOURCES))
        narrow(&candidates, source_set);
    if (uses(FEATURE_DESTINATIONS)) {
        const struct boundary *to =
            find_boundary(SIDE_DESTINATION, packet->family, details->destination);

        if (to)
            narrow(&candidates, to->set);
    }
    if (uses(FEATURE_SOURCE_PORTS) && packet->piece != PIECE_LATER)
        narrow_by_number(&candidates, FIELD_SOURCE_PORT, bpf_ntohs(details->source_port));
    if (uses(FEATURE_LENGTHS) && packet->piece != PIECE_LATER)
        narrow_by_number(&candidates, FIELD_LENGTH,
                         details->ip_length < 0xffff ? details->ip_length : 0xffff);
    return first_rule(&candidates);
}

/* NULL for RULE_NONE. */
INLINE const struct filter_rule *rule_numbered(__u64 number)
{
    number = opaque(number);
    return likely(number <= RULE_FRAGMENTS) ? (const struct filter_rule *)&config.rules[number]
                                            : NULL;
}
