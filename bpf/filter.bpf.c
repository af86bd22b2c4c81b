/* The XDP program: parse, lists, classify, charge, count.
 *
 * What a usual packet meets is inlined, since a return can cost a processor more than all the rest.
 * The compiler keeps the source's order, so the usual case comes first wherever it can. */
#include "bans.h"
#include "charge.h"
#include "count.h"
#include "fragments.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* What a look at a packet comes to: an action, a claim on a rule's limits, or nothing yet. */
enum look { LOOK_DECIDED, LOOK_CLAIMED, LOOK_AGAIN };

struct outcome {
    int action;
    struct claim claim;
    struct datagram datagram;
};

INLINE struct filter_verdict builtin_verdict(__u32 slot)
{
    if (slot == SLOT_DENY || slot == SLOT_BANS || slot == SLOT_MALFORMED)
        return (struct filter_verdict){slot, REASON_ACTION, config.drop_verdict};
    return (struct filter_verdict){slot, REASON_PASSED, XDP_PASS};
}

INLINE struct filter_verdict rule_verdict(const struct filter_rule *rule, __u32 reason)
{
    return (struct filter_verdict){rule->slot, reason,
                                   reason == REASON_PASSED ? XDP_PASS : rule->drop_verdict};
}

/* Of no rule, or of one that charges nothing. */
INLINE struct filter_verdict plain_verdict(const struct filter_rule *rule)
{
    if (!rule)
        return builtin_verdict(SLOT_UNMATCHED);
    return rule_verdict(rule, rule->action == ACTION_DROP ? REASON_ACTION : REASON_PASSED);
}

INLINE enum look decide(struct xdp_md *frame, struct filter_verdict verdict, __u64 bytes,
                        struct outcome *outcome)
{
    leave_note(&outcome->datagram, verdict.action);
    outcome->action = count(frame, verdict, bytes);
    return LOOK_DECIDED;
}

/* The built-in slot that decides a packet by its source, or BUILTIN_SLOTS. */
INLINE __u32 screen(const struct packet *packet, const struct boundary **source)
{
    if (may_be_listed(packet->family, packet->source))
        *source = find_boundary(SIDE_SOURCE, packet->family, packet->source);
    if (*source && (*source)->listing != LISTED_NOWHERE)
        return (*source)->listing == LISTED_ALLOW ? SLOT_ALLOW : SLOT_DENY;
    return is_banned(packet->family, packet->source) ? SLOT_BANS : BUILTIN_SLOTS;
}

INLINE enum look limit_quickly(struct xdp_md *frame, const struct filter_rule *rule,
                               const struct packet *packet, struct outcome *outcome)
{
    __u64 now = rule_clock(rule), tag = tag_for(rule, LEVEL_SOURCE, packet);
    __u32 reason = charge_source_alone(rule, tag, now);

    /* The same as the next, but worked out in advance for a flood's usual verdict. */
    if (likely(reason == REASON_PER_SOURCE))
        return decide(frame, rule_verdict(rule, REASON_PER_SOURCE), first_buffer_length(frame),
                      outcome);
    if (reason != UNDECIDED)
        return decide(frame, rule_verdict(rule, reason), first_buffer_length(frame), outcome);
    outcome->claim = claim_of(rule, packet, tag, first_buffer_length(frame), now);
    return LOOK_CLAIMED;
}

/* For any packet. */
INLINE enum look look_thoroughly(struct xdp_md *frame, struct outcome *outcome)
{
    const struct boundary *source = NULL;
    struct packet packet = {0};
    struct details details = {0};
    enum parsed parsed = parse(frame, uses(FEATURE_RAW_IP), &packet, &details);

    /* First, or the parser would have to give every field a value at each check that can fail. */
    if (unlikely(parsed != PARSED_IP))
        return decide(frame,
                      builtin_verdict(parsed == PARSED_EXEMPT ? SLOT_EXEMPT : SLOT_MALFORMED),
                      bpf_xdp_get_buff_len(frame), outcome);

    __u64 bytes = frame_length(frame, details.in_one_buffer);
    forget_parsing(&packet, &details);

    __u32 slot = screen(&packet, &source);
    if (slot != BUILTIN_SLOTS)
        return decide(frame, builtin_verdict(slot), bytes, outcome);

    __u64 number = classify_service(packet.service);
    if (number >= RULE_NUMBERS)
        number = classify_further(number, &packet, &details, source);
    if (packet.piece != PIECE_WHOLE)
        number = examine_fragment(&packet, &details, bytes, number, &outcome->datagram);

    const struct filter_rule *rule = rule_numbered(number);
    if (!rule || rule->action != ACTION_LIMIT || outcome->datagram.paid)
        return decide(frame, plain_verdict(rule), bytes, outcome);

    if (packet.piece == PIECE_WHOLE && details.in_one_buffer)
        return limit_quickly(frame, rule, &packet, outcome);

    __u64 now = rule_clock(rule);
    outcome->claim = claim_of(rule, &packet, tag_for(rule, LEVEL_SOURCE, &packet), bytes, now);
    return LOOK_CLAIMED;
}

/* For a usual packet, in one buffer, from a source that is on no list. With any other it changes
 * nothing. */
INLINE enum look look_quickly(struct xdp_md *frame, enum family family, const void *ip,
                              const void *end, struct outcome *outcome)
{
    struct packet packet = {0};
    struct details details = {0};

    if (unlikely(parse_ip(QUICK, family, frame, ip, end, &packet, &details) != PARSED_IP) ||
        unlikely(!details.in_one_buffer))
        return LOOK_AGAIN;

    __u64 number = classify_service(packet.service);
    if (unlikely(number >= RULE_NUMBERS)) {
        reread_details(family, ip, &details);
        number = classify_further(number, &packet, &details, NULL);
    }
    if (unlikely(may_be_listed(family, packet.source)) ||
        unlikely(may_be_banned(family, packet.source)))
        return LOOK_AGAIN;

    const struct filter_rule *rule = rule_numbered(number);
    if (likely(rule) && likely(rule->action == ACTION_LIMIT))
        return limit_quickly(frame, rule, &packet, outcome);
    return decide(frame, plain_verdict(rule), first_buffer_length(frame), outcome);
}

INLINE int filter(struct xdp_md *frame)
{
    struct outcome outcome = {0};
    enum look look = LOOK_AGAIN;
    const void *ip, *end = frame_end(frame);
    __be16 type = outer_type(frame_start(frame), end, uses(FEATURE_RAW_IP), &ip);

    if (likely(type == bpf_htons(ETH_P_IP)))
        look = look_quickly(frame, FAMILY_IPV4, ip, end, &outcome);
    else if (opaque(type) == bpf_htons(ETH_P_IPV6))
        look = look_quickly(frame, FAMILY_IPV6, ip, end, &outcome);
    if (likely(look == LOOK_DECIDED))
        return outcome.action;
    if (look == LOOK_AGAIN && look_thoroughly(frame, &outcome) == LOOK_DECIDED)
        return outcome.action;

    outcome.datagram.note = forget(outcome.datagram.note);

    __u32 reason =
        charge_in_full(&outcome.claim, outcome.datagram.more_bytes, outcome.datagram.follows);
    decide(frame, rule_verdict(outcome.claim.rule, reason), outcome.claim.bytes, &outcome);
    return outcome.action;
}

/* An unconfirmed policy ends by itself, even with no daemon left to undo it. */
INLINE bool trial_has_lapsed(void)
{
    __u64 ends = READ_ONCE(state.trial_ends);

    return ends && boot_clock() >= ends;
}

SEC("xdp.frags")
int rateweir(struct xdp_md *frame)
{
    if (uses(FEATURE_TRIAL)) {
        if (trial_has_lapsed()) {
            bpf_tail_call(frame, &fallback, 0);
            return XDP_PASS;
        }
        if (uses(FEATURE_STANDBY))
            return XDP_PASS;
    }
    return filter(frame);
}
