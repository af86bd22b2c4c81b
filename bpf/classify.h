/* Which rule decides a packet. No rule is walked: a table gives the answer for the packet's
 * service or, where other fields matter, a set of rules that each such field narrows. */
#pragma once

#include "lists.h"
#include "parse.h"

INLINE const struct rule_set *set_numbered(__u64 number)
{
    return &FLAT_ELEMENT(struct rule_set, FLAT_SETS, number);
}

INLINE void narrow(struct rule_set *candidates, const volatile struct rule_set *accepting)
{
#pragma unroll
    for (int i = 0; i < MAX_RULES / 64; i++)
        candidates->words[i] &= accepting->words[i];
}

INLINE void narrow_by_number(struct rule_set *candidates, enum number_field field, __u64 number)
{
    narrow(candidates,
           set_numbered(FLAT_ELEMENT(__u16, FLAT_NUMBERS, field * NUMBER_RANGE + number)));
}

/* BPF cannot count trailing zeros. */
INLINE __u32 lowest_bit(__u64 word)
{
    return config.bit_numbers[bit_hash(word & -word)];
}

INLINE __u32 first_rule(const struct rule_set *candidates)
{
#pragma unroll
    for (int i = 0; i < MAX_RULES / 64; i++)
        if (candidates->words[i])
            return i * 64 + lowest_bit(candidates->words[i]);
    return RULE_NONE;
}

/* A rule's number, or else what `classify_further` needs. */
INLINE __u64 classify_service(__u64 service)
{
    service = opaque(service);
    return likely(service < SERVICES) ? config.services[service] : RULE_NONE;
}

/* `source` is the address's boundary, where the lists have been searched. */
INLINE __u32 classify_further(__u64 answer, const struct packet *packet,
                              const struct details *details, const struct boundary *source)
{
    struct rule_set candidates = *set_numbered(answer - RULE_NUMBERS);
    if (uses(FEATURE_INTERFACES))
        narrow(&candidates, &config.rules_here);
    if (uses(FEATURE_SOURCES))
        narrow(&candidates, set_numbered(source ? source->set : config.set_of_unlisted));
    if (uses(FEATURE_DESTINATIONS)) {
        const struct boundary *destination =
            find_boundary(SIDE_DESTINATION, packet->family, details->destination);

        narrow(&candidates, set_numbered(destination->set));
    }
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

    const struct filter_rule *rule = opaque_pointer((const void *)&config.rules[opaque(number)]);
    __builtin_assume(rule);
    return rule;
}
