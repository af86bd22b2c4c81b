/* The levels that sources share: `per_network`, `new_sources` and `total`.
 *
 * Each priority leaves a band of the burst for the one above, so under overload the bucket hovers
 * in the band of the priority that only partly fits: all above it pass, and all below are dropped.
 * Within that band packets are dropped at random, so no rhythm of sending wins or loses. Bands are
 * kept only up to the highest priority that has turned up since the level was last calm, or one
 * above what has been dropped, so a lone sender or a flood of strangers can use the whole burst.
 *
 * Priority alone would let a flood that has earned a high one starve all below. So each class of
 * packets may then still use a small share of the rate. */
#pragma once

#include "rank.h"

/* Of the rate, as a divisor. Light sources together get more, which is how the heavier go first. */
enum { SHARE = 16, LIGHT_SHARE = 4 };
/* Depths into the reserve are measured in these parts of a band. */
enum { BAND = 256 };

/* A shared level, for one packet. */
struct level_load {
    struct amount debt, cost;
    const struct limit *limit;
};

INLINE struct auto_limit *auto_limit_of(const struct context *context)
{
    return &ELEMENT(state.auto_limits, auto_limit_index(context->packet.service));
}

/* NULL unless the daemon is limiting the packet's port. */
INLINE struct auto_limit *auto_limit_in_force(const struct context *context,
                                              const struct filter_rule *rule)
{
    if (!(rule->levels & 1 << LEVEL_AUTO))
        return NULL;

    struct auto_limit *limit = auto_limit_of(context);
    return unlikely(context->now < READ_ONCE(limit->until)) &&
                   limit->service == context->packet.service
               ? limit
               : NULL;
}

INLINE bool leaves(const struct level_load *load, __u64 depth)
{
    const struct meter *packets = &load->limit->packets, *bytes = &load->limit->bytes;

    return fits(load->debt.packets,
                load->cost.packets + packets->band / BAND * depth +
                    packets->band % BAND * depth / BAND,
                packets->capacity) &&
           fits(load->debt.bytes, load->cost.bytes + bytes->band * depth / BAND, bytes->capacity);
}

INLINE __u64 larger(__u64 a, __u64 b)
{
    return a > b ? a : b;
}

/* In nanoseconds, by the meter that it takes most of. */
INLINE __u64 time_cost(const struct level_load *load)
{
    return larger(load->cost.packets, load->cost.bytes << load->limit->byte_shift);
}

/* Takes from the share of the packet's class. `level_key` tells the levels apart; two that hash to
 * one bucket divide it. */
INLINE bool take_share(const struct context *context, const struct level_load *load,
                       __u64 level_key)
{
    const struct limit *limit = load->limit;
    __u64 class = context->is_light ? PRIORITY_PROVEN_CONNECTION : context->priority;
    __u64 *share = &ELEMENT(state.shares, hash_word(level_key ^ class) >> 40);
    __u64 divisor = context->is_light ? LIGHT_SHARE : SHARE;
    __u64 cost = divisor * time_cost(load);
    /* All shares' bursts together are about a band, so they cost no higher priority its room. */
    __u64 burst = divisor * larger(limit->packets.band, limit->bytes.band << limit->byte_shift) / 4;

    return fits(debt_at(READ_ONCE(*share), context->now), cost, burst) &&
           spend(share, cost, burst, context->now);
}

INLINE __u64 random_depth(struct cpu_slot *cpu)
{
    cpu->chance = cpu->chance * 1664525 + 1013904223;
    return cpu->chance >> 24;
}

/* Whether a level that is not calm takes a ranked packet. Cores that race for the head may each
 * lose a mark, which the next packet makes again. */
SUBPROGRAM int level_admits(const struct context *context, struct table_line *line, __u64 way,
                            __u64 level, struct cpu_slot *cpu)
{
    const struct filter_rule *rule = context ? rule_numbered(context->rule) : NULL;

    if (!rule || !line || way >= WAYS || !cpu)
        return true;

    struct bucket bucket = bucket_at(line, way);
    const struct limit *limit =
        level < LEVELS ? &ELEMENT(rule->limits, level) : &auto_limit_of(context)->limit;
    struct level_load load = {bucket_debt(bucket, limit, context->now),
                              cost_of(limit, context->packets, bytes_of(context), cpu), limit};
    union entry_head seen = head_of(bucket.entry), next = seen;
    __u64 key = (seen.word >> FLAG_BITS << FLAG_BITS) ^ (rule->slot << 6 | level << 3);
    __u64 priority = context->priority, share_depth = 0;

    /* Each port has an automatic limit of its own. What ranks last takes no share out of the band
     * of those that are raised. */
    if (unlikely(context->in_attack) &&
        fingerprints_hold(context,
                          level < LEVELS ? key : key ^ (__u64)context->packet.service << 32,
                          time_cost(&load))) {
        if (context->ranks_last)
            share_depth = (debt_at(seen.standing, PRIORITY_RAISED) + 1) * BAND;
        else
            priority = larger(priority, PRIORITY_RAISED);
    }
    priority = verifier_barrier(priority);
    share_depth = verifier_barrier(share_depth);

    __u64 wanted = priority + context->is_light;
    if (wanted > seen.standing && (load.debt.packets > limit->packets.capacity / 2 ||
                                   load.debt.bytes > limit->bytes.capacity / 2))
        next.standing = wanted;

    __u64 depth = verifier_barrier(debt_at(next.standing, priority) * BAND);
    bool admits = leaves(&load, depth + (seen.over ? random_depth(cpu) : 0));
    /* Halfway into the band above, a higher priority is being dropped too. */
    if (!admits && depth && leaves(&load, share_depth) &&
        (context->is_light || !leaves(&load, depth - BAND / 2)))
        admits = take_share(context, &load, key);
    if (!admits) {
        next.over = true;
        next.standing = larger(next.standing, priority + (priority < PRIORITY_PROVEN_CONNECTION));
    }
    if (next.word != seen.word)
        swap_head(bucket.entry, seen, next);
    return admits;
}

/* Also forgets what was marked in the last overload. */
INLINE bool settle_if_calm(struct position at, const struct limit *limit, __u64 now)
{
    if (!at.line)
        return true;

    struct bucket bucket = bucket_of(at);
    if (!is_calm(bucket, limit, now))
        return false;

    union entry_head seen = head_of(bucket.entry), next = seen;
    next.over = next.standing = 0;
    if (unlikely(next.word != seen.word))
        swap_head(bucket.entry, seen, next);
    return true;
}

/* Processors take from a calm `total` in leases, so as not to fight over its cache line. All leases
 * together are a thousandth of the burst. One that is larger is left from an earlier policy. */
INLINE bool lease_covers(const struct context *context, const struct limit *total,
                         const struct cpu_slot *cpu)
{
    return likely(cpu->leases[UNIT_PACKETS] - context->packets < total->packets.lease) &&
           (!has_bytes(total) || cpu->leases[UNIT_BYTES] - bytes_of(context) < total->bytes.lease);
}

INLINE void use_lease(const struct context *context, struct cpu_slot *cpu)
{
    cpu->leases[UNIT_PACKETS] -= context->packets;
    if (USES(bytes))
        cpu->leases[UNIT_BYTES] -= bytes_of(context);
}

/* Pays for the packet and, with `renews`, fills the leases up. */
SUBPROGRAM int spend_total(const struct context *context, struct table_line *line, __u64 renews,
                           struct cpu_slot *cpu)
{
    const struct filter_rule *rule = context ? rule_numbered(context->rule) : NULL;

    if (!rule || !line || !cpu)
        return true;

    const struct limit *total = &rule->limits[LEVEL_TOTAL];
    __u64 packets = context->packets, bytes = bytes_of(context);
    if (renews) {
        packets += debt_at(total->packets.lease, cpu->leases[UNIT_PACKETS]);
        bytes += debt_at(total->bytes.lease, cpu->leases[UNIT_BYTES]);
    }
    if (!bucket_spend(bucket_at(line, 0), total, cost_of(total, packets, bytes, cpu), context->now))
        return false;
    if (renews) {
        cpu->leases[UNIT_PACKETS] = total->packets.lease;
        cpu->leases[UNIT_BYTES] = total->bytes.lease;
    }
    return true;
}

/* A SYN can prove itself, so it counts as a newcomer's until its source is trusted. */
INLINE bool is_newcomer(const struct context *context)
{
    return context->standing < (context->evidence ? STANDING_LONG : STANDING_SEEN);
}

INLINE bool spend_at(const struct context *context, struct position at, const struct limit *limit,
                     const struct cpu_slot *cpu)
{
    return !at.line ||
           bucket_spend(bucket_of(at), limit,
                        cost_of(limit, context->packets, bytes_of(context), cpu), context->now);
}

/* The buckets of the shared levels that apply to a packet. */
struct shared_buckets {
    struct position network, newcomers, total;
    struct auto_limit *automatic;
};

/* Returns the narrowest level that refuses, or REASON_PASSED. */
INLINE enum packet_reason check_shared(frame_t *frame, struct context *context,
                                       const struct filter_rule *rule,
                                       const struct shared_buckets *shared, struct table_line *line,
                                       __u64 way, struct cpu_slot *cpu)
{
    const struct limit *limits = rule->limits;
    __u64 now = context->now, busy = 0;

    busy |= !settle_if_calm(shared->network, &limits[LEVEL_NETWORK], now) << LEVEL_NETWORK;
    busy = verifier_barrier(busy);
    busy |= !settle_if_calm(shared->newcomers, &limits[LEVEL_NEW_SOURCES], now)
            << LEVEL_NEW_SOURCES;
    busy = verifier_barrier(busy);
    busy |= !settle_if_calm(shared->total, &limits[LEVEL_TOTAL], now) << LEVEL_TOTAL;
    busy = verifier_barrier(busy);
    if (!busy && !shared->automatic)
        return REASON_PASSED;

    rank_packet(frame, context, line, way, cpu);
    if (busy & 1 << LEVEL_NETWORK &&
        !level_admits(context, shared->network.line, way_of(shared->network), LEVEL_NETWORK, cpu))
        return REASON_PER_NETWORK;
    if (busy & 1 << LEVEL_NEW_SOURCES && is_newcomer(context) &&
        !level_admits(context, shared->newcomers.line, 0, LEVEL_NEW_SOURCES, cpu))
        return REASON_NEW_SOURCES;
    if (busy & 1 << LEVEL_TOTAL && !level_admits(context, shared->total.line, 0, LEVEL_TOTAL, cpu))
        return REASON_TOTAL;
    if (shared->automatic &&
        !level_admits(context, &shared->automatic->bucket, 0, LEVEL_AUTO, cpu)) {
        if (shared->automatic->last_refusal != now)
            shared->automatic->last_refusal = now;
        return REASON_TOTAL;
    }
    return REASON_PASSED;
}

/* From wide to narrow, so that a race lost on a wide bucket has made no entry yet. A packet that
 * loses one has used up its share of those before. */
INLINE enum packet_reason spend_shared(const struct context *context,
                                       const struct filter_rule *rule,
                                       const struct shared_buckets *shared, struct cpu_slot *cpu)
{
    struct auto_limit *automatic = shared->automatic;
    struct position network = shared->network;

    if (automatic && !spend(&automatic->bucket.entries[0].full_at,
                            context->packets * automatic->limit.packets.step,
                            automatic->limit.packets.capacity, context->now))
        return REASON_TOTAL;
    if (!shared->total.line)
        use_lease(context, cpu);
    else if (!spend_total(context, shared->total.line, !context->is_ranked, cpu))
        return REASON_TOTAL;
    if (is_newcomer(context) &&
        !spend_at(context, shared->newcomers, &rule->limits[LEVEL_NEW_SOURCES], cpu))
        return REASON_NEW_SOURCES;
    if (!network.line && rule->levels & 1 << LEVEL_NETWORK)
        network = table_admit((union entry_head){key_at(rule, LEVEL_NETWORK, &context->packet)},
                              context->now, &cpu->counters);
    return spend_at(context, network, &rule->limits[LEVEL_NETWORK], cpu) ? REASON_PASSED
                                                                         : REASON_PER_NETWORK;
}

INLINE bool owes_total(const struct context *context, const struct filter_rule *rule,
                       const struct cpu_slot *cpu)
{
    return BRANCH(rule->levels & 1 << LEVEL_TOTAL) &&
           unlikely(!lease_covers(context, &rule->limits[LEVEL_TOTAL], cpu));
}

INLINE bool owes_newcomers(const struct context *context, const struct filter_rule *rule)
{
    return unlikely(context->standing < STANDING_LONG) && rule->levels & 1 << LEVEL_NEW_SOURCES &&
           is_newcomer(context);
}

/* `line` and `way` are the source's. */
SUBPROGRAM int charge_shared_buckets(frame_t *frame, struct context *context,
                                     struct table_line *line, __u64 way, struct cpu_slot *cpu)
{
    const struct filter_rule *rule = context ? rule_numbered(context->rule) : NULL;
    struct shared_buckets shared = {0};

    if (!rule || !cpu)
        return REASON_PASSED;
    if (rule->levels & 1 << LEVEL_NETWORK)
        shared.network = table_find(key_at(rule, LEVEL_NETWORK, &context->packet));
    if (owes_newcomers(context, rule))
        shared.newcomers = shared_position(rule->slot, LEVEL_NEW_SOURCES);
    if (owes_total(context, rule, cpu))
        shared.total = shared_position(rule->slot, LEVEL_TOTAL);
    shared.automatic = auto_limit_in_force(context, rule);

    enum packet_reason reason = check_shared(frame, context, rule, &shared, line, way, cpu);
    if (reason == REASON_PASSED)
        return spend_shared(context, rule, &shared, cpu);

    __u64 rank = opaque(context->ranks_last ? RANK_ATTACK : rank_of(context->priority));
    if (rank < RANKS)
        cpu->counters.shed[rank] += context->packets;
    context->may_challenge = context->evidence ? context->evidence == EVIDENCE_NONE
                                               : context->standing < STANDING_PROVEN;
    return reason;
}

/* In calm times most packets owe nothing but a part of a lease. */
INLINE enum packet_reason charge_shared(frame_t *frame, struct context *context,
                                        const struct filter_rule *rule, struct position source,
                                        struct cpu_slot *cpu)
{
    if (unlikely(rule->levels & 1 << LEVEL_NETWORK) || owes_newcomers(context, rule) ||
        owes_total(context, rule, cpu) || auto_limit_in_force(context, rule))
        return charge_shared_buckets(frame, context, source.line, way_of(source), cpu);
    use_lease(context, cpu);
    return REASON_PASSED;
}
