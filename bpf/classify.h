/* Which rule decides a packet. No rule is walked: a table gives the answer for the packet's
 * service or, where other fields matter, a set of rules that each such field narrows. */
#pragma once

#include "lists.h"
#include "parse.h"

INLINE const struct rule_set *set_numbered(__u32 number)
{
    return element(&rule_sets, number);
}

INLINE void narrow(struct rule_set *candidates, const volatile struct rule_set *accepting)
{
#pragma unroll
    for (int i = 0; i < MAX_RULES / 64; i++)
        candidates->words[i] &= accepting ? accepting->words[i] : 0;
}

INLINE void narrow_by_number(struct rule_set *candidates, enum number_field field, __u32 number)
{
    __u32 place = field * NUMBER_RANGE + number;
    const struct number_group *group = element(&numbers, place / NUMBERS_IN_A_GROUP);

    if (group)
        narrow(candidates, set_numbered(group->sets[opaque(place) % NUMBERS_IN_A_GROUP]));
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
#pragma unroll
    for (int i = 0; i < MAX_RULES / 64; i++)
        if (candidates->words[i])
            return i * 64 + lowest_bit(candidates->words[i]);
    return RULE_NONE;
}

/* `source` and `destination` are the addresses' boundaries, where the lists have been searched. */
INLINE __u32 classify(const struct packet *packet, const struct details *details,
                      const struct boundary *source, const struct boundary *destination)
{
    __u64 service = opaque(packet->service);
    __u32 answer = likely(service < SERVICES) ? config.services[service] : RULE_NONE;

    if (likely(answer < RULE_NUMBERS))
        return answer;

    const struct rule_set *serving = set_numbered(answer - RULE_NUMBERS);
    if (!serving)
        return RULE_NONE;

    struct rule_set candidates = *serving;
    if (uses(FEATURE_INTERFACES))
        narrow(&candidates, &config.rules_here);
    if (uses(FEATURE_SOURCES))
        narrow(&candidates, set_numbered(source ? source->set : config.set_of_unlisted));
    if (destination)
        narrow(&candidates, set_numbered(destination->set));
    if (uses(FEATURE_SOURCE_PORTS) && packet->piece != PIECE_LATER)
        narrow_by_number(&candidates, FIELD_SOURCE_PORT, bpf_ntohs(details->source_port));
    if (uses(FEATURE_LENGTHS) && packet->piece != PIECE_LATER)
        narrow_by_number(&candidates, FIELD_LENGTH,
                         details->ip_length < NUMBER_RANGE ? details->ip_length : NUMBER_RANGE - 1);
    return first_rule(&candidates);
}

/* NULL for RULE_NONE. */
INLINE const struct filter_rule *rule_numbered(__u64 number)
{
    number = opaque(number);
    if (unlikely(number > RULE_FRAGMENTS))
        return NULL;
    return opaque_pointer((const void *)&config.rules[opaque(number)]);
}
