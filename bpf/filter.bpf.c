/* The XDP program: parse, lists, classify, charge, count. */
#include "charge.h"
#include "count.h"
#include "fragments.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* What `examine` learns of a packet that goes on to the rules. */
struct finding {
    struct wire_address source;
    __u64 note;   /* to leave if the packet passes; or 0 */
    __u16 number; /* the rule's */
    __u8 how;     /* for `charge_in_full` */
    __u8 paid;    /* it follows a first fragment that paid for it */
    __u16 more_bytes;
    __u16 note_place;
};

INLINE void examine_fragment(struct xdp_md *frame, const struct packet *packet,
                             const struct details *details, struct finding *finding)
{
    __u64 hash = datagram_hash(packet, details);

    if (packet->piece == PIECE_FIRST) {
        finding->note = draft_note(packet, details, hash, finding->number);
        finding->note_place = note_place(hash);
        finding->more_bytes = details->udp_to_come;
        return;
    }

    __u64 note = follow_note(hash, bpf_xdp_get_buff_len(frame));
    finding->number = note ? note_rule(note) : rule_of_stray(packet, finding->number);
    finding->how |= note ? CHARGE_FOLLOWS : 0;
    finding->paid = !!(note & NOTE_PAID);
}

/* Returns the built-in slot that decides the packet, or BUILTIN_SLOTS and a finding. */
VERIFIED_ONCE int examine(struct xdp_md *frame, struct finding *finding)
{
    const struct boundary *source = NULL, *destination = NULL;
    struct packet packet = {0};
    struct details details = {0};
    enum parsed parsed = parse(frame, &packet, &details);

    if (parsed != PARSED_IP || !finding)
        return parsed == PARSED_EXEMPT ? SLOT_EXEMPT : SLOT_MALFORMED;
    if (may_be_listed(packet.family, packet.source))
        source = find_boundary(SIDE_SOURCE, packet.family, packet.source);
    if (source && source->listing != LISTED_NOWHERE)
        return source->listing == LISTED_ALLOW ? SLOT_ALLOW : SLOT_DENY;
    if (may_be_banned(packet.family, packet.source) &&
        search_bans(packet.family, packet.source.high, packet.source.low))
        return SLOT_BANS;
    if (uses(FEATURE_DESTINATIONS))
        destination = find_boundary(SIDE_DESTINATION, packet.family, details.destination);

    *finding = (struct finding){.source = packet.source,
                                .number = classify(&packet, &details, source, destination),
                                .how = packet.family};
    if (packet.piece != PIECE_WHOLE)
        examine_fragment(frame, &packet, &details, finding);
    return BUILTIN_SLOTS;
}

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

INLINE __u32 reason_of_action(const struct filter_rule *rule)
{
    return rule->action == ACTION_DROP ? REASON_ACTION : REASON_PASSED;
}

INLINE int filter_thoroughly(struct xdp_md *frame)
{
    struct finding found = {0};
    __u32 slot = examine(frame, &found), bytes = bpf_xdp_get_buff_len(frame);

    if (slot != BUILTIN_SLOTS)
        return count(frame, builtin_verdict(slot), bytes);

    const struct filter_rule *rule = rule_numbered(found.number);
    struct filter_verdict verdict = builtin_verdict(SLOT_UNMATCHED);
    if (rule && (rule->action != ACTION_LIMIT || found.paid))
        verdict = rule_verdict(rule, reason_of_action(rule));
    else if (rule)
        verdict =
            rule_verdict(rule, charge_in_full(found.number, found.source.high, found.source.low,
                                              bytes + found.more_bytes, found.how));
    if (found.note && verdict.action == XDP_PASS)
        WRITE_ONCE(state.datagrams[opaque(found.note_place) % DATAGRAM_NOTES], found.note);
    return count(frame, verdict, bytes);
}

/* The quick pace serves a usual packet, in one buffer, from a source that is on no list. For any
 * other it gives XDP_ABORTED, and has changed nothing. */
INLINE int filter_quickly(struct xdp_md *frame, enum family family)
{
    struct packet packet = {0};
    struct details details = {0};

    if (unlikely(parse_ip(QUICK, family, frame, frame_start(frame) + ETH_HLEN, &packet, &details) !=
                     PARSED_IP ||
                 details.ip_length > first_buffer_length(frame) ||
                 may_be_listed(family, packet.source) || may_be_banned(family, packet.source)))
        return XDP_ABORTED;

    const struct filter_rule *rule = rule_numbered(classify(&packet, &details, NULL, NULL));
    if (!rule)
        return count(frame, builtin_verdict(SLOT_UNMATCHED), first_buffer_length(frame));

    __u32 reason = likely(rule->action == ACTION_LIMIT) ? charge_quickly(rule, &packet)
                                                        : reason_of_action(rule);
    /* The same as the last line, but worked out in advance for a flood's usual verdict. */
    if (likely(reason == REASON_PER_SOURCE))
        return count(frame, rule_verdict(rule, REASON_PER_SOURCE), first_buffer_length(frame));
    if (unlikely(reason == UNDECIDED))
        return XDP_ABORTED;
    return count(frame, rule_verdict(rule, reason), first_buffer_length(frame));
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
    int action = XDP_ABORTED;
    __be16 type = outer_type(frame);

    if (uses(FEATURE_TRIAL | FEATURE_RAW_IP | FEATURE_DESTINATIONS)) {
        if (uses(FEATURE_TRIAL) && trial_has_lapsed()) {
            bpf_tail_call(frame, &fallback, 0);
            return XDP_PASS;
        }
    } else if (likely(type == bpf_htons(ETH_P_IP))) {
        action = filter_quickly(frame, FAMILY_IPV4);
    } else if (type == bpf_htons(ETH_P_IPV6)) {
        action = filter_quickly(frame, FAMILY_IPV6);
    }
    return likely(action != XDP_ABORTED) ? action : filter_thoroughly(frame);
}
