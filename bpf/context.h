/* One packet on its way through one rule. It holds no pointer, so that it can go to a
 * subprogram. */
#pragma once

#include "parse.h"

/* What shows that a SYN is not forged. */
enum evidence {
    EVIDENCE_NOT_ASKED, /* it is no SYN, or its rule sends no challenges */
    EVIDENCE_NONE,
    EVIDENCE_WEAK, /* an answer to a challenge that a forger may have got; see proofs.h */
    EVIDENCE_STRONG,
};

/* What a packet asks of a rule. */
struct demand {
    __u32 rule;       /* its number */
    __u32 packets;    /* 0 for a fragment that follows its datagram's first */
    __u32 more_bytes; /* besides the frame's */
};

struct context {
    struct packet packet;
    __u64 now;
    __u64 key; /* of the source's entry */
    __u32 packets, more_bytes;
    __u16 rule; /* its number */
    __u8 evidence;
    __u8 standing; /* the source's; an address's proof raises it before the entry knows */
    /* Set only once a shared level is not calm; see rank.h. */
    bool is_ranked;
    __u8 priority;
    bool is_light;
    bool in_attack;     /* fingerprints are in force */
    bool ranks_last;    /* it fits one, and its source is not trusted */
    bool is_cut;        /* a merged packet, of which only the first segment is left to pass */
    bool may_challenge; /* with a refusal: a reply could change the outcome */
};

INLINE void begin_context(struct context *context, struct demand demand, __u64 key, __u64 now)
{
    __builtin_memset(&context->rule, 0, sizeof *context - offsetof(struct context, rule));
    context->rule = demand.rule;
    context->now = now;
    context->key = key;
    context->packets = demand.packets;
    context->more_bytes = demand.more_bytes;
}

INLINE __u32 bytes_of(const struct context *context)
{
    return context->packet.bytes + context->more_bytes;
}

/* The rounding changes only when a packet passes, or trying again would find the lower cost. */
INLINE struct amount cost_of(const struct limit *limit, __u64 packets, __u64 bytes,
                             const struct cpu_slot *cpu)
{
    struct amount cost = {packets * limit->packets.step, 0};

    if ((USES(fractions) && limit->packets.fraction) || has_bytes(limit)) {
        __u64 chance = cpu->counters.tallies[REASON_PASSED].packets * 0x9e3779b97f4a7c15 >> 32;

        cost.packets = meter_cost(&limit->packets, packets, chance);
        cost.bytes = meter_cost(&limit->bytes, bytes, chance);
    }
    return cost;
}

INLINE __u64 key_at(const struct filter_rule *rule, enum level level, const struct packet *packet)
{
    return table_key(&ELEMENT(rule->keyings[level], packet->family),
                     level == LEVEL_NETWORK || USES(prefixes), packet->source, config.hash_key);
}
