/* Ranking last the packets that fit a running attack's fingerprint.
 *
 * They keep their priority, and all others that rank below the trusted are raised above them. So a
 * real client that fits stands to the flood as it did before. And a level raises nobody unless the
 * packets that fit would overrun it by themselves while all the rest have room. A fingerprint that
 * misses the flood therefore changes nothing. */
#pragma once

#include "classify.h"
#include "context.h"

enum { PRIORITY_RAISED = PRIORITY_TRUSTED_HEAVY };

/* Loads are averaged over about this long, which outlasts a game's tick and the kernel's. */
#define LOAD_WINDOW (64 * 1000000ULL)

INLINE bool is_under_attack(__u64 now)
{
    return unlikely(now < READ_ONCE(state.attack.until));
}

INLINE void read_leading_bytes(frame_t *frame, const struct packet *packet,
                               struct header_values *values)
{
    __u64 start = verifier_barrier(payload_start(frame, packet));
    __u64 last = opaque((__u64)packet->ip_at + packet->ip_length - start - 1);

    if ((__s64)last < 0)
        return;

    __u64 length = opaque((last < LEADING_BYTES ? last : LEADING_BYTES - 1) + 1);
    if (!frame_load(frame, start, &values->payload, length))
        values->payload_length = length;
}

SUBPROGRAM int fits_attack(frame_t *frame, const struct packet *packet)
{
    union {
        struct header_values values;
        struct header_copy copy;
    } room;
    struct header_values *values = &room.values;

    if (!packet)
        return false;

    __u32 ttl = ttl_of(frame, packet, &room.copy), window = window_of(frame, packet, &room.copy);
    *values = (struct header_values){.service = packet->service};
    values->numbers[FIELD_TTL] = ttl;
    if (packet->piece != PIECE_LATER) {
        values->numbers[FIELD_SOURCE_PORT] = bpf_ntohs(packet->transport.source_port);
        values->numbers[FIELD_LENGTH] = length_of(packet);
        values->numbers[FIELD_WINDOW] = window;
        values->numbers[FIELD_TCP_FLAGS] = packet->tcp_flags;
        if (READ_ONCE(state.attack.has_payload))
            read_leading_bytes(frame, packet, values);
    }
#pragma nounroll
    for (__u64 i = 0; i < MOST_FINGERPRINTS && i < READ_ONCE(state.attack.count); i++)
        if (fits_fingerprint(&ELEMENT(state.attack.fingerprints, i), values))
            return true;
    return false;
}

/* Adds a packet to a load, unless that is far over its rate already, so a flood's packets seldom
 * write. Cores that race may each add one more. */
INLINE void add_load(__u64 *load, __u64 cost, __u64 now)
{
    if (debt_at(READ_ONCE(*load), now) < 2 * LOAD_WINDOW)
        spend(load, cost, ~0ULL, now);
}

INLINE bool is_overload(const __u64 *load, __u64 now)
{
    return debt_at(READ_ONCE(*load), now) > LOAD_WINDOW;
}

/* Notes the packet at one level, for which it costs so many nanoseconds, and returns whether the
 * fingerprints hold there. The rest have room while they take under eight ninths of its rate. */
INLINE bool fingerprints_hold(const struct context *context, __u64 level_key, __u64 cost)
{
    struct attack_loads *loads = &ELEMENT(state.attack.loads, hash_word(level_key) >> 40);

    if (context->ranks_last)
        add_load(&loads->fitting, cost, context->now);
    else
        add_load(&loads->rest, cost + cost / 8, context->now);
    return BRANCH(is_overload(&loads->fitting, context->now)) &&
           !is_overload(&loads->rest, context->now);
}
