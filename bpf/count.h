/* The one exit: every verdict is counted, and a few are sampled. */
#pragma once

#include "clocks.h"
#include "sockets.h"

INLINE __u32 *sample_mask(__u32 reason)
{
    return reason == REASON_PASSED ? &state.sample_masks[0] : &state.sample_masks[1];
}

/* A filling ring makes the samples rarer, so that it has room for the whole of a sudden burst; and
 * a full one goes on doing so, so with nobody reading they soon cost nothing. The reader makes them
 * more frequent again. Cores that race here lose one doubling. */
INLINE struct sample *reserve_sample(__u32 *mask)
{
    enum { SIXTEENTHS_FOR_FREE = 5 };
    __u64 sixteenths = bpf_ringbuf_query(&samples, BPF_RB_AVAIL_DATA) / (SAMPLE_RING_BYTES / 16);
    struct sample *sample = bpf_ringbuf_reserve(&samples, sizeof *sample, 0);

    if (!sample || *mask < (1U << (sixteenths & 31) >> SIXTEENTHS_FOR_FREE) / 2)
        WRITE_ONCE(*mask, (*mask * 2 + 1) & RAREST_SAMPLING);
    return sample;
}

/* Returns how many bytes it has copied. A tunnel may count outer headers in a frame's length. */
INLINE __u32 copy_frame_start(frame_t *frame, const struct packet *packet, struct sample *sample)
{
    __u64 length = config.mode.raw_ip && packet->ip_length ? packet->ip_length : SAMPLE_BYTES;
    __u64 whole = frame_length(frame);

    length = opaque((length < whole ? length : whole) - 1);
    length = opaque((length < SAMPLE_BYTES ? length : SAMPLE_BYTES - 1) + 1);
    return frame_load(frame, 0, sample->frame, length) ? 0 : length;
}

SUBPROGRAM int take_sample(frame_t *frame, const struct packet *packet, __u32 slot, __u32 reason,
                           __u32 verdict)
{
    if (!packet)
        return 0;

    __u32 *mask = sample_mask(reason), weight = (*mask + 1) * segments_of(packet);
    struct sample *sample = config.mode.given_time ? &state.last : reserve_sample(mask);
    if (!sample)
        return 0;
    sample->source = packet->source;
    sample->time = precise_clock();
    sample->service = slot != SLOT_MALFORMED && packet->ip_length ? packet->service : SERVICES;
    sample->bytes = packet->bytes / segments_of(packet);
    sample->weight = weight;
    sample->slot = slot;
    sample->family = packet->family;
    sample->reason = reason;
    sample->verdict = verdict;
    sample->ip_length = packet->ip_length < NUMBER_RANGE ? packet->ip_length : NUMBER_RANGE - 1;
    sample->ip_at = packet->ip_at;
    sample->transport_at = packet->transport_at;
    sample->is_raw_ip = config.mode.raw_ip;
    sample->is_ipv6 = packet->is_ipv6;
    sample->is_fragment = packet->piece != PIECE_WHOLE;
    sample->captured = copy_frame_start(frame, packet, sample);
    if (!config.mode.given_time) {
        sample->socket = sample->service < SERVICE_ICMP ? match_socket(frame, packet) : SOCKET_NONE;
        bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
    }
    return 0;
}

/* `cpu` is the slot's. */
INLINE enum verdict count(frame_t *frame, const struct packet *packet, __u32 slot,
                          struct cpu_slot *cpu, __u64 reason, enum verdict verdict)
{
    if (!__builtin_constant_p(reason))
        reason = opaque(reason);
    if (unlikely(!cpu) || unlikely(reason >= REASONS))
        return verdict;

    struct tally *tally = &cpu->counters.tallies[reason];
    tally->bytes += packet->bytes;

    /* Scrambled, so that senders who take turns are sampled alike. The mask of a program whose time
     * is given stays 0. */
    __u32 turn = (tally->packets += segments_of(packet)) * 0x9e3779b97f4a7c15 >> 32;
    if (unlikely(!(turn & *sample_mask(reason))))
        take_sample(frame, packet, slot, reason, verdict);
    return verdict;
}
