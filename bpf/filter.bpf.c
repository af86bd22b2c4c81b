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

    enum packet_reason reason = unlikely(follows) ? REASON_PASSED : still_refused(rule, packet);
    if (likely(reason != REASON_PASSED))
        return reason;
    return charge(number, packet->source.high, packet->source.low,
                  uses(FEATURE_BYTES) ? bpf_xdp_get_buff_len(frame) : 0,
                  packet->family | (follows ? CHARGE_FOLLOWS : 0));
}

INLINE struct filter_verdict decide_by_rules(struct xdp_md *frame, const struct packet *packet,
                                             const struct details *details, __u32 source_set)
{
    __u32 number = classify(packet, details, source_set);
    bool follows = false;

    if (unlikely(packet->piece == PIECE_LATER)) {
        __u32 noted = follow_note(packet, details);

        follows = noted != NO_NOTE;
        number = follows ? noted : rule_of_stray(packet, number);
    }

    const struct filter_rule *rule = rule_numbered(number);
    struct filter_verdict verdict = passed_by(SLOT_UNMATCHED);

    if (rule) {
        verdict.slot = rule->slot;
        verdict.reason = apply(frame, rule, number, packet, follows);
        verdict.action = verdict.reason == REASON_PASSED ? XDP_PASS : rule->drop_verdict;
    }
    if (unlikely(packet->piece == PIECE_FIRST) && verdict.action == XDP_PASS)
        leave_note(packet, details, number);
    return verdict;
}

INLINE struct filter_verdict decide(struct xdp_md *frame, struct details *details)
{
    struct packet packet = {0};
    enum parsed parsed = parse(frame, &packet, details);
    __u32 source_set = config.set_of_unlisted;

    if (unlikely(parsed != PARSED_IP))
        return parsed == PARSED_EXEMPT ? passed_by(SLOT_EXEMPT) : dropped_by(SLOT_MALFORMED);
    if (uses(FEATURE_SOURCES) && sieve_passes(SIEVE_LISTS, packet.family, packet.source.high)) {
        const struct boundary *from = find_boundary(SIDE_SOURCE, packet.family, packet.source);

        if (from && from->listing != LISTED_NOWHERE)
            return from->listing == LISTED_ALLOW ? passed_by(SLOT_ALLOW) : dropped_by(SLOT_DENY);
        if (from)
            source_set = from->set;
    }
    if (is_banned(packet.family, packet.source))
        return dropped_by(SLOT_BANS);
    return decide_by_rules(frame, &packet, details, source_set);
}

INLINE int count(struct filter_verdict verdict, __u64 bytes)
{
    struct counters *counted = element(&counters, verdict.slot);
    __u64 reason = opaque(verdict.reason);

    if (likely(counted && reason < REASONS)) {
        counted->tallies[reason].packets++;
        counted->tallies[reason].bytes += bytes;
    }
    return (int)verdict.action;
}

/* An unconfirmed policy ends by itself, even with no daemon left to undo it. */
INLINE bool trial_has_lapsed(void)
{
    __u64 ends = READ_ONCE(state.trial_ends);

    return ends && bpf_ktime_get_boot_ns() >= ends;
}

SEC("xdp.frags")
int rateweir(struct xdp_md *frame)
{
    struct details details = {0};

    if (uses(FEATURE_TRIAL) && trial_has_lapsed()) {
        bpf_tail_call(frame, &fallback, 0);
        return XDP_PASS;
    }

    struct filter_verdict verdict = decide(frame, &details);
    if (uses(FEATURE_GIVEN_TIME))
        state.last_verdict = verdict;
    return count(verdict, frame_length(frame, &details));
}
