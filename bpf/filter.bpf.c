/* The XDP program: parse, lists, classify, charge, count. */
#include "charge.h"
#include "fragments.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

INLINE struct filter_verdict passed_by(enum builtin_slot slot)
{
    return (struct filter_verdict){slot, REASON_PASSED, XDP_PASS};
}

INLINE struct filter_verdict dropped_by(enum builtin_slot slot)
{
    return (struct filter_verdict){slot, REASON_ACTION, config.drop_verdict};
}

INLINE enum packet_reason apply(struct xdp_md *frame, const struct filter_rule *rule, __u32 number,
                                const struct packet *packet, bool follows)
{
    if (unlikely(rule->action != ACTION_LIMIT))
        return rule->action == ACTION_DROP ? REASON_ACTION : REASON_PASSED;

    __u32 reason = follows ? UNDECIDED : charge_quickly(rule, packet);
    if (likely(reason != UNDECIDED))
        return reason;
    return charge(number, packet->source.high, packet->source.low,
                  uses(FEATURE_BYTES) ? bpf_xdp_get_buff_len(frame) : 0,
                  packet->family | (follows ? CHARGE_FOLLOWS : 0));
}

/* `number` is what `classify` gave. */
INLINE struct filter_verdict decide_by_rule(struct xdp_md *frame, const struct packet *packet,
                                            const struct details *details, __u32 number)
{
    bool follows = false;

    if (packet->piece == PIECE_LATER) {
        __u32 noted = follow_note(packet, details);

        follows = noted != NO_NOTE;
        number = follows ? noted : rule_of_stray(packet, number);
    }

    const struct filter_rule *rule = rule_numbered(number);
    struct filter_verdict verdict = passed_by(SLOT_UNMATCHED);

    if (rule) {
        verdict.reason = apply(frame, rule, number, packet, follows);
        verdict.slot = rule->slot;
        verdict.action = verdict.reason == REASON_PASSED ? XDP_PASS : rule->drop_verdict;
    }
    if (packet->piece == PIECE_FIRST && verdict.action == XDP_PASS)
        leave_note(packet, details, number);
    return verdict;
}

INLINE struct filter_verdict decide(struct xdp_md *frame)
{
    const struct boundary *source = NULL, *destination = NULL;
    struct packet packet = {0};
    struct details details = {0};
    enum parsed parsed = parse(frame, &packet, &details);

    if (parsed != PARSED_IP)
        return parsed == PARSED_EXEMPT ? passed_by(SLOT_EXEMPT) : dropped_by(SLOT_MALFORMED);
    if (may_be_listed(packet.family, packet.source))
        source = find_boundary(SIDE_SOURCE, packet.family, packet.source);
    if (source && source->listing != LISTED_NOWHERE)
        return source->listing == LISTED_ALLOW ? passed_by(SLOT_ALLOW) : dropped_by(SLOT_DENY);
    if (may_be_banned(packet.family, packet.source) &&
        search_bans(packet.family, packet.source.high, packet.source.low))
        return dropped_by(SLOT_BANS);
    if (uses(FEATURE_DESTINATIONS))
        destination = find_boundary(SIDE_DESTINATION, packet.family, details.destination);
    return decide_by_rule(frame, &packet, &details, classify(&packet, &details, source, destination));
}

/* The one exit. */
INLINE int count(struct filter_verdict verdict, __u64 bytes)
{
    struct counters *counted = element(&counters, verdict.slot);
    __u64 reason = opaque(verdict.reason);

    if (likely(counted && reason < REASONS)) {
        counted->tallies[reason].packets++;
        counted->tallies[reason].bytes += bytes;
    }
    if (uses(FEATURE_GIVEN_TIME))
        state.last_verdict = verdict;
    return (int)verdict.action;
}

VERIFIED_ONCE int filter_thoroughly(struct xdp_md *frame)
{
    struct filter_verdict verdict = decide(frame);

    return count(verdict, bpf_xdp_get_buff_len(frame));
}

/* An unconfirmed policy ends by itself, even with no daemon left to undo it. */
INLINE bool trial_has_lapsed(void)
{
    __u64 ends = READ_ONCE(state.trial_ends);

    return ends && bpf_ktime_get_boot_ns() >= ends;
}

/* The quick pace serves a usual packet, in one buffer, from a source that is on no list. */
INLINE int filter_quickly(struct xdp_md *frame, enum family family)
{
    __u64 bytes = first_buffer_length(frame);
    struct packet packet = {0};
    struct details details = {0};

    if (unlikely(parse_ip(QUICK, family, frame, frame_start(frame) + ETH_HLEN, &packet, &details) !=
                     PARSED_IP ||
                 details.ip_length > bytes || may_be_listed(family, packet.source) ||
                 may_be_banned(family, packet.source)))
        return filter_thoroughly(frame);
    return count(decide_by_rule(frame, &packet, &details, classify(&packet, &details, NULL, NULL)),
                 bytes);
}

SEC("xdp.frags")
int rateweir(struct xdp_md *frame)
{
    if (uses(FEATURE_TRIAL | FEATURE_RAW_IP | FEATURE_DESTINATIONS)) {
        if (!uses(FEATURE_TRIAL) || !trial_has_lapsed())
            return filter_thoroughly(frame);
        bpf_tail_call(frame, &fallback, 0);
        return XDP_PASS;
    }

    __be16 type = outer_type(frame);
    if (likely(type == bpf_htons(ETH_P_IP)))
        return filter_quickly(frame, FAMILY_IPV4);
    if (likely(type == bpf_htons(ETH_P_IPV6)))
        return filter_quickly(frame, FAMILY_IPV6);
    return filter_thoroughly(frame);
}
