/* Holding a packet to a rule's limits: check its source's bucket, charge the shared levels, then
 * spend from the source's. A packet that is dropped spends nothing and takes no entry. */
#pragma once

#include "shed.h"

INLINE bool has_room(struct amount debt, struct amount cost, const struct limit *limit)
{
    return fits(debt.packets, cost.packets, limit->packets.capacity) &&
           (!has_bytes(limit) || fits(debt.bytes, cost.bytes, limit->bytes.capacity));
}

/* The core that takes the flag down sets the debt. Another may pass a packet in between. A block
 * that is lifted early leaves only what has come back since it began, so that gains nothing. */
SUBPROGRAM int end_block(const struct context *context, struct table_line *line, __u64 way)
{
    const struct filter_rule *rule = context ? rule_numbered(context->rule) : NULL;

    if (!rule || !line || way >= WAYS)
        return 0;

    const struct limit *limit = &rule->limits[LEVEL_SOURCE];
    struct bucket bucket = bucket_at(line, way);
    union entry_head seen = head_of(bucket.entry), next = seen;
    __u64 ended = READ_ONCE(bucket.entry->full_at), now = context->now;

    next.blocked = false;
    if (seen.blocked && swap_head(bucket.entry, seen, next))
        bucket_set_debt(bucket, limit,
                        ended <= now ? debt_since_block(limit, rule->block, ended, now)
                                     : debt_since_empty(limit, debt_at(now + rule->block, ended)),
                        now);
    return 0;
}

/* Marks a source as over its limit, and starts its block. The block stands in for the bucket's own
 * time, so it is left out where the bucket alone refuses for longer: starting it again and again
 * would keep the bucket empty for ever. If the swap loses, the next drop makes the mark. */
SUBPROGRAM int mark_over(const struct context *context, struct table_line *line, __u64 way,
                         struct cpu_slot *cpu)
{
    const struct filter_rule *rule = context ? rule_numbered(context->rule) : NULL;

    if (!rule || !line || way >= WAYS || !cpu)
        return 0;

    const struct limit *limit = &rule->limits[LEVEL_SOURCE];
    struct bucket bucket = bucket_at(line, way);
    struct amount debt = bucket_debt(bucket, limit, context->now);
    struct amount cost = cost_of(limit, context->packets, bytes_of(context), cpu);
    __u64 wait =
        larger(debt_at(debt.packets + cost.packets, limit->packets.capacity),
               debt_at(debt.bytes + cost.bytes, limit->bytes.capacity) << limit->byte_shift);
    union entry_head seen = head_of(bucket.entry), next = seen;
    bool may_be_forged = context->evidence && (context->evidence != EVIDENCE_STRONG ||
                                               is_disowned(&context->packet, context->now));

    next.over = true;
    next.blocked |= wait < rule->block && !may_be_forged;
    if (next.blocked && !seen.blocked)
        WRITE_ONCE(bucket.entry->full_at, context->now + rule->block);
    if (next.word != seen.word)
        swap_head(bucket.entry, seen, next);
    return 0;
}

/* So that a forger cannot empty a source's bucket, a SYN may use only half of the burst. One that
 * has come back or has a weak proof may use three quarters, and one with a strong proof all. */
INLINE bool syn_has_room(struct context *context, struct amount debt, struct amount cost,
                         const struct limit *limit)
{
    __u64 packets = limit->packets.capacity, bytes = limit->bytes.capacity;

    if (debt.packets + cost.packets <= packets / 2 && fits(debt.bytes, cost.bytes, bytes / 2))
        return true;
    context->may_challenge = true;
    context->priority =
        context->evidence >= EVIDENCE_WEAK ? PRIORITY_PROVEN_CONNECTION : count_retries(context);
    if (context->evidence == EVIDENCE_STRONG)
        return has_room(debt, cost, limit);
    return context->priority && fits(debt.packets, cost.packets, packets - packets / 4) &&
           fits(debt.bytes, cost.bytes, bytes - bytes / 4) && !has_passed_before(&context->packet);
}

/* The precise clock costs twice as much as all the rest. So a source that a processor has refused
 * many times running is refused an eighth as many times again without it, within the same tick. */
enum { MOST_SKIPS = 15, REFUSALS_FOR_A_SKIP = 8 };

INLINE bool is_still_refused(struct context *context, struct cpu_slot *cpu)
{
    if (cpu->refused_key != context->key || cpu->refused_tick != context->now) {
        cpu->refused_key = context->key;
        cpu->refused_tick = context->now;
        cpu->refusals = cpu->skips = 0;
    }
    if (cpu->skips) {
        cpu->skips--;
        return true;
    }
    context->now = precise_clock();
    return false;
}

INLINE void note_precise_verdict(struct cpu_slot *cpu, bool is_refused)
{
    __u32 refusals = is_refused ? cpu->refusals + cpu->refusals / REFUSALS_FOR_A_SKIP + 1 : 0;

    cpu->refusals =
        refusals < MOST_SKIPS * REFUSALS_FOR_A_SKIP ? refusals : MOST_SKIPS * REFUSALS_FOR_A_SKIP;
    cpu->skips = cpu->refusals / REFUSALS_FOR_A_SKIP;
}

INLINE enum packet_reason check_source(struct context *context, const struct filter_rule *rule,
                                       struct position source, struct amount cost,
                                       struct cpu_slot *cpu)
{
    const struct limit *limit = &rule->limits[LEVEL_SOURCE];
    struct bucket bucket = bucket_of(source);
    union entry_head head = head_of(bucket.entry);

    if (USES(blocks) && unlikely(head.blocked)) {
        /* The SYN that began the block was answered with a probe. */
        if (READ_ONCE(bucket.entry->full_at) > context->now &&
            !(context->evidence && is_disowned(&context->packet, context->now)))
            return REASON_BLOCK;
        end_block(context, source.line, way_of(source));
    }

    struct amount debt = bucket_debt(bucket, limit, context->now);
    bool passes = USES(challenges[CHALLENGE_TCP]) && context->evidence
                      ? syn_has_room(context, debt, cost, limit)
                      : has_room(debt, cost, limit);

    if (USES(precise) && rule->precise)
        note_precise_verdict(cpu, !passes && !context->evidence);
    if (passes) {
        context->standing = head.standing;
        return REASON_PASSED;
    }
    /* Only the first drop writes, so cores do not fight over a flooded source. */
    if (unlikely(!head.over || (USES(blocks) && rule->block && context->evidence != EVIDENCE_NONE)))
        mark_over(context, source.line, way_of(source), cpu);
    return REASON_PER_SOURCE;
}

SUBPROGRAM int admit_source(const struct context *context, struct cpu_slot *cpu)
{
    const struct filter_rule *rule = context ? rule_numbered(context->rule) : NULL;

    if (!rule || !cpu)
        return true;

    union entry_head head = {context->key};
    head.standing = context->standing == STANDING_PROVEN ? STANDING_PROVEN : STANDING_SEEN;
    head.window = window_at(context->now);
    cpu->counters.proofs += head.standing == STANDING_PROVEN && context->evidence < EVIDENCE_WEAK;
    return spend_at(context, table_admit(head, context->now, &cpu->counters),
                    &rule->limits[LEVEL_SOURCE], cpu);
}

INLINE bool is_anonymous(const struct filter_rule *rule)
{
    return USES(numbers[FIELD_UNSOLICITED]) && rule->is_anonymous;
}

INLINE bool spend_source(const struct context *context, const struct filter_rule *rule,
                         struct position source, struct amount cost, struct cpu_slot *cpu)
{
    if (unlikely(!source.line))
        return is_anonymous(rule) || admit_source(context, cpu);

    struct bucket bucket = bucket_of(source);
    if (unlikely(!bucket_spend(bucket, &rule->limits[LEVEL_SOURCE], cost, context->now)))
        return false;
    if (unlikely(may_gain_standing(context, rule, head_of(bucket.entry))))
        gain_standing(context, source.line, way_of(source), &cpu->counters);
    return true;
}

INLINE bool has_proof(const struct context *context)
{
    return USES(challenges[CHALLENGE_TCP]) && unlikely(context->evidence >= EVIDENCE_WEAK);
}

/* A flood's usual verdict, which `charge` would give too: the source is still over its packet
 * limit. */
INLINE bool is_still_over(const struct filter_rule *rule, struct position source, __u64 now)
{
    const struct meter *meter = &rule->limits[LEVEL_SOURCE].packets;

    return likely(source.line) &&
           BRANCH((__s64)(READ_ONCE(source.entry->full_at) - now + meter->step) >
                  (__s64)meter->capacity) &&
           likely(head_of(source.entry).over) && likely(rule->drops_plainly);
}

INLINE enum packet_reason charge(frame_t *frame, struct context *context,
                                 const struct filter_rule *rule, struct position source,
                                 struct cpu_slot *cpu)
{
    enum packet_reason reason;

    if (USES(precise) && rule->precise && is_still_refused(context, cpu))
        return REASON_PER_SOURCE;
    if (USES(challenges[CHALLENGE_TCP]) && is_syn(&context->packet) && rule->challenges)
        context->evidence = evidence_of(&context->packet, context->now);

    struct amount cost =
        cost_of(&rule->limits[LEVEL_SOURCE], context->packets, bytes_of(context), cpu);

    if (likely(source.line) &&
        (reason = check_source(context, rule, source, cost, cpu)) != REASON_PASSED)
        return reason;
    if (has_proof(context))
        context->standing = STANDING_PROVEN;
    if (rule->levels > 1 << LEVEL_SOURCE &&
        (reason = charge_shared(frame, context, rule, source, cpu)) != REASON_PASSED)
        return reason;
    if (unlikely(!spend_source(context, rule, source, cost, cpu)))
        return REASON_PER_SOURCE;
    if (USES(challenges[CHALLENGE_TCP]) && unlikely(has_proof(context) || context->may_challenge)) {
        use_evidence(context);
        cpu->counters.proofs += has_proof(context);
    }
    return REASON_PASSED;
}
