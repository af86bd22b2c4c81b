/* The filter: parse, lists, classify, charge, count. A hook's file defines `frame_t` first. */
#pragma once

#include "bans.h"
#include "challenge.h"
#include "classify.h"
#include "count.h"
#include "fragments.h"
#include "live.h"
#include "segments.h"

INLINE enum verdict count_builtin(frame_t *frame, const struct packet *packet, __u32 slot,
                                  bool refuses)
{
    return count(frame, packet, slot, lookup(&cpu_slots, slot),
                 refuses ? REASON_ACTION : REASON_PASSED, refuses ? config.refusal : VERDICT_PASS);
}

INLINE enum verdict count_rule(frame_t *frame, const struct packet *packet,
                               const struct filter_rule *rule, struct cpu_slot *cpu,
                               enum packet_reason reason)
{
    if (BRANCH(reason == REASON_PASSED))
        return count(frame, packet, rule->slot, cpu, REASON_PASSED, VERDICT_PASS);
    return count(frame, packet, rule->slot, cpu, reason, rule->refusal);
}

/* Each of these two takes a packet to its verdict, and tells the reason. */
INLINE enum verdict limit(frame_t *frame, struct context *context, const struct filter_rule *rule,
                          struct demand demand, enum packet_reason *reason)
{
    const struct packet *packet = &context->packet;
    __u64 key = key_at(rule, LEVEL_SOURCE, packet), now = tick_clock();
    struct position source = is_anonymous(rule) ? (struct position){0} : table_find(key);

    if (is_still_over(rule, source, now) && likely(demand.packets))
        return count_rule(frame, packet, rule, lookup(&cpu_slots, rule->slot),
                          *reason = REASON_PER_SOURCE);

    begin_context(context, demand, key, now);

    struct cpu_slot *cpu = lookup(&cpu_slots, rule->slot);
    if (unlikely(!cpu))
        return VERDICT_PASS;
    if (FRAMES_MERGE && unlikely(segments_of(packet) > 1))
        context->is_cut = shed_segments(frame, context, cpu);
    *reason = likely(context->packets) ? charge(frame, context, rule, source, cpu)
                                       : charge_follower(context, cpu);
    if (FRAMES_MERGE && unlikely(context->is_cut) && *reason == REASON_PASSED &&
        rule->refusal == VERDICT_DROP && !keep_first_segment(frame, packet))
        *reason = REASON_ACTION;
    if (likely(*reason == REASON_PASSED))
        return count_rule(frame, packet, rule, cpu, REASON_PASSED);

    /* Counted first, since a challenge overwrites the frame that a sample copies. */
    enum verdict refusal = count(frame, packet, rule->slot, cpu, *reason, rule->refusal);
    if (likely(!context->may_challenge) || !config.mode.replies || !rule->challenges ||
        !challenge(frame, context))
        return refusal;
    cpu->counters.challenges++;
    return VERDICT_REPLY;
}

INLINE enum verdict apply_rule(frame_t *frame, struct context *context, struct demand demand,
                               enum packet_reason *reason)
{
    const struct filter_rule *rule = rule_numbered(demand.rule);

    if (likely(rule) && likely(rule->action == ACTION_LIMIT) && likely(*reason == REASON_PASSED))
        return limit(frame, context, rule, demand, reason);
    if (!rule)
        return count_builtin(frame, &context->packet, SLOT_UNMATCHED, false);
    if (rule->action == ACTION_DROP)
        *reason = REASON_ACTION;
    return count_rule(frame, &context->packet, rule, lookup(&cpu_slots, rule->slot), *reason);
}

INLINE enum verdict judge(frame_t *frame)
{
    struct context context;
    struct packet *packet = &context.packet;
    struct header_copy copy;

    if (unlikely(!parse_plain(frame, packet))) {
        enum parsed parsed = parse(frame, packet, &copy);

        if (parsed != PARSED_IP) {
            packet->bytes = frame_length(frame);
            return parsed == PARSED_EXEMPT ? count_builtin(frame, packet, SLOT_EXEMPT, false)
                                           : count_builtin(frame, packet, SLOT_MALFORMED, true);
        }
        merge_parser_paths(packet);
    }

    if (unlikely(frame_segment_size(frame)))
        measure_segments(frame, packet);

    const struct boundary *listed = find_source(packet->family, packet->source);
    if (listed && listed->listing != LISTED_NOWHERE)
        return listed->listing == LISTED_ALLOW ? count_builtin(frame, packet, SLOT_ALLOW, false)
                                               : count_builtin(frame, packet, SLOT_DENY, true);

    __u32 source_set = listed ? listed->set : NO_SET;
    if (is_banned(packet->family, packet->source))
        return count_builtin(frame, packet, SLOT_BANS, true);
    look_for_proof(frame, packet);

    struct demand demand = {classify(frame, packet, source_set, &copy), segments_of(packet), 0};
    enum packet_reason reason = REASON_PASSED;
    __u64 datagram = 0;

    if (is_dropped_by_live_rule(frame, packet, demand.rule))
        return VERDICT_DROP;
    if (unlikely(packet->piece != PIECE_WHOLE)) {
        datagram = datagram_hash(frame, packet, &copy) | 1;
        reason = verifier_barrier(examine_fragment(packet, &demand, datagram));
        demand = (struct demand){verifier_barrier(demand.rule), verifier_barrier(demand.packets),
                                 verifier_barrier(demand.more_bytes)};
    }

    enum verdict verdict = apply_rule(frame, &context, demand, &reason);
    if (unlikely(datagram) && (packet->piece == PIECE_FIRST ||
                               (demand.rule == RULE_FRAGMENTS && reason == REASON_PASSED)))
        record_fragment(packet, demand.rule, datagram, reason);
    return verdict;
}

/* An unconfirmed policy ends by itself, even with no daemon left to undo it. */
INLINE bool trial_has_lapsed(void)
{
    __u64 ends = READ_ONCE(state.trial_ends);

    return ends && boot_clock() >= ends;
}

INLINE enum verdict filter(frame_t *frame)
{
    if (config.mode.trial) {
        if (trial_has_lapsed()) {
            bpf_tail_call(frame, &fallback, 0);
            return VERDICT_PASS;
        }
        if (config.mode.standby)
            return VERDICT_PASS;
    }
    return judge(frame);
}
