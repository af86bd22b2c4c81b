/* Where a packet stands when a shared level cannot take everything. */
#pragma once

#include "attack.h"
#include "proofs.h"
#include "table.h"

/* Real clients try again, and most forged sources never do. Those that come within one interval of
 * 67 ms are copies, and no retry. */
enum { RETRY_INTERVAL_SHIFT = 26 };

union retry_cell {
    __u16 word;
    struct {
        __u16 retries : 2, interval : 5, fingerprint : 9;
    };
};

/* Notes a try, and returns how many earlier ones are remembered, up to two. A SYN repeats its ports
 * and sequence number; anything else is known by its source. */
INLINE __u32 count_retries(const struct context *context)
{
    __u64 hash = hash_word(context->key ^ (context->evidence ? context->packet.transport.word : 0));
    __u16 *cell = &ELEMENT(state.retries, hash >> 46);
    union retry_cell seen = {READ_ONCE(*cell)};
    union retry_cell next = {.fingerprint = hash >> 37,
                             .interval = context->now >> RETRY_INTERVAL_SHIFT};

    if (seen.fingerprint == next.fingerprint && seen.word)
        next.retries = seen.retries + (seen.interval != next.interval && seen.retries < 2);
    if (next.word != seen.word)
        WRITE_ONCE(*cell, next.word);
    return next.retries;
}

/* A source's weight counts its packets, passed or not, while a shared level is not calm, and is
 * halved every second window. One that reaches the most, at about 300 packets a second, is heavy.
 * One that has under a third of the weight of the typical packet's source is light. Cores that race
 * for a weight lose a count. */
enum { MOST_WEIGHT = 255, LIGHT_DIVISOR = 3, TYPICAL_SHIFT = 8 };

/* `head` moved on to the present window. */
INLINE union entry_head age(union entry_head head, __u8 *weight, __u64 now)
{
    __u32 window = window_at(now), halvings = (window / 2 - head.window / 2) % (WINDOWS / 2);

    if (halvings) {
        head.heavy = halvings == 1 && *weight == MOST_WEIGHT;
        *weight >>= halvings;
    }
    head.window = window;
    return head;
}

/* Returns whether the source is heavy. */
INLINE bool weigh(struct context *context, struct table_entry *entry, __u8 *weight,
                  struct cpu_slot *cpu)
{
    union entry_head seen = head_of(entry), next = age(seen, weight, context->now);
    __u32 count = *weight + context->packets;

    if (next.word != seen.word)
        swap_head(entry, seen, next);
    *weight = count = count < MOST_WEIGHT ? count : MOST_WEIGHT;

    bool is_heavy = next.heavy || count == MOST_WEIGHT;
    count = is_heavy ? MOST_WEIGHT : count;
    cpu->typical_weight += count - (cpu->typical_weight >> TYPICAL_SHIFT);
    context->is_light = count * LIGHT_DIVISOR <= cpu->typical_weight >> TYPICAL_SHIFT;
    return is_heavy;
}

/* `line` is NULL if the source has no entry. */
INLINE enum shed_priority priority_of(struct context *context, struct table_line *line, __u64 way,
                                      struct cpu_slot *cpu)
{
    if (context->evidence >= EVIDENCE_WEAK)
        return PRIORITY_PROVEN_CONNECTION;
    if (context->standing < STANDING_PROVEN && is_address_proven(&context->packet, context->now))
        context->standing = STANDING_PROVEN;
    if (context->standing == STANDING_NONE)
        return count_retries(context);
    if (context->standing == STANDING_SEEN)
        return PRIORITY_RETURNED_TWICE;

    way = opaque(way);

    bool is_heavy =
        line && way < WAYS && weigh(context, &line->entries[way], &line->weights[way], cpu);
    return (context->standing < STANDING_LONG ? PRIORITY_KNOWN : PRIORITY_TRUSTED) - is_heavy;
}

INLINE void rank_packet(frame_t *frame, struct context *context, struct table_line *line, __u64 way,
                        struct cpu_slot *cpu)
{
    context->priority = verifier_barrier(priority_of(context, line, way, cpu));
    context->is_ranked = true;
    if (is_under_attack(context->now)) {
        context->in_attack = true;
        if (context->priority < PRIORITY_TRUSTED_HEAVY)
            context->ranks_last = fits_attack(frame, &context->packet);
    }
}

INLINE bool is_calm(struct bucket bucket, const struct limit *limit, __u64 now)
{
    struct amount debt = bucket_debt(bucket, limit, now);

    return debt.packets <= limit->packets.calm && debt.bytes <= limit->bytes.calm;
}

/* Whether the packet that has just passed could raise its source's standing. */
INLINE bool may_gain_standing(const struct context *context, const struct filter_rule *rule,
                              union entry_head head)
{
    if (unlikely(context->standing != head.standing))
        return true;
    if (likely(head.standing >= STANDING_LONG))
        return false;
    return head.standing == STANDING_SEEN ||
           (rule->levels > 1 << LEVEL_SOURCE && head.window != window_at(context->now));
}

/* Standing is earned only in calm times, so a flood cannot earn it. A core that loses the race
 * leaves it to the next packet. */
SUBPROGRAM int gain_standing(const struct context *context, struct table_line *line, __u64 way,
                             struct counters *counters)
{
    const struct filter_rule *rule = context ? rule_numbered(context->rule) : NULL;

    if (!rule || !line || way >= WAYS || !counters)
        return 0;

    struct table_line *newcomers = lookup(&buckets, shared_line(rule->slot, LEVEL_NEW_SOURCES));
    union entry_head seen = head_of(&line->entries[way]);
    union entry_head next = age(seen, &line->weights[way], context->now);

    if (context->standing == STANDING_PROVEN) {
        next.standing = STANDING_PROVEN;
        counters->proofs += context->evidence < EVIDENCE_WEAK;
    } else if (seen.standing == STANDING_SEEN ||
               (seen.standing < STANDING_LONG && !context->is_ranked && newcomers &&
                is_calm(bucket_at(newcomers, 0), &rule->limits[LEVEL_NEW_SOURCES], context->now))) {
        next.standing++;
    }
    if (entry_has_key(&line->entries[way], context->key))
        swap_head(&line->entries[way], seen, next);
    return 0;
}
