/* The one exit: every verdict is counted, a few are sampled, and any may be captured. */
#pragma once

#include "clocks.h"
#include "sockets.h"

INLINE __u32 *sample_mask(__u32 reason)
{
    return reason == REASON_PASSED ? &state.sample_masks[0] : &state.sample_masks[1];
}

INLINE __u32 *capture_mask(__u32 reason)
{
    return reason == REASON_PASSED ? &state.capture_masks[0] : &state.capture_masks[1];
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

/* A reason and a verdict in one argument, of which a subprogram has five. */
INLINE __u32 fate_of(__u32 reason, __u32 verdict)
{
    return reason << 8 | verdict;
}

INLINE void fill_sample(frame_t *frame, const struct packet *packet, __u32 slot, __u32 fate,
                        struct sample *sample)
{
    sample->source = packet->source;
    sample->time = precise_clock();
    sample->service = slot != SLOT_MALFORMED && packet->ip_length ? packet->service : SERVICES;
    sample->bytes = packet->bytes / segments_of(packet);
    sample->slot = slot;
    sample->family = packet->family;
    sample->reason = fate >> 8;
    sample->verdict = fate;
    sample->ip_length = length_of(packet);
    sample->ip_at = packet->ip_at;
    sample->transport_at = packet->transport_at;
    sample->is_raw_ip = config.mode.raw_ip;
    sample->is_ipv6 = packet->is_ipv6;
    sample->is_fragment = packet->piece != PIECE_WHOLE;
    sample->captured = copy_frame_start(frame, packet, sample);
}

INLINE void take_sample(frame_t *frame, const struct packet *packet, __u32 slot, __u32 fate)
{
    __u32 *mask = sample_mask(fate >> 8), weight = (*mask + 1) * segments_of(packet);
    struct sample *sample = config.mode.given_time ? &state.last : reserve_sample(mask);

    if (!sample)
        return;
    fill_sample(frame, packet, slot, fate, sample);
    sample->weight = weight;
    if (!config.mode.given_time) {
        sample->socket = sample->service < SERVICE_ICMP ? match_socket(frame, packet) : SOCKET_NONE;
        bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
    }
}

/* A capture whose reader has gone turns itself off. Should that undo the start of the next, its
 * reader turns it on again within 100 ms. A merged packet is recorded whole, as tcpdump would. */
INLINE void capture(frame_t *frame, const struct packet *packet, __u32 slot, __u32 fate)
{
    __u32 wanted = READ_ONCE(state.capture.slot);

    if (tick_clock() >= READ_ONCE(state.capture.ends)) {
        WRITE_ONCE(*capture_mask(fate >> 8), 0);
        return;
    }
    if (wanted != ANY_SLOT && wanted != slot)
        return;

    struct sample *sample = bpf_ringbuf_reserve(&captured, sizeof *sample, 0);
    if (!sample) {
        __sync_fetch_and_add(&state.capture.missed, 1);
        return;
    }
    fill_sample(frame, packet, slot, fate, sample);
    if (FRAMES_MERGE && frame_segment_size(frame))
        sample->bytes = frame_length(frame);
    bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
}

SUBPROGRAM int observe(frame_t *frame, const struct packet *packet, __u32 slot, __u32 fate,
                       __u32 is_sampled)
{
    if (packet && READ_ONCE(*capture_mask(fate >> 8)))
        capture(frame, packet, slot, fate);
    if (packet && is_sampled)
        take_sample(frame, packet, slot, fate);
    return 0;
}

/* Returns the packets so far. */
INLINE __u64 add_to_tally(struct tally *tally, const struct packet *packet)
{
    tally->bytes += packet->bytes;
    return tally->packets += segments_of(packet);
}

/* `cpu` is the slot's. */
INLINE enum verdict count(frame_t *frame, const struct packet *packet, __u32 slot,
                          struct cpu_slot *cpu, __u64 reason, enum verdict verdict)
{
    if (!__builtin_constant_p(reason))
        reason = opaque(reason);
    if (unlikely(!cpu) || unlikely(reason >= REASONS))
        return verdict;

    /* Scrambled, so that senders who take turns are sampled alike. The mask of a program whose time
     * is given stays 0. */
    __u32 turn = add_to_tally(&cpu->counters.tallies[reason], packet) * 0x9e3779b97f4a7c15 >> 32;
    turn &= *sample_mask(reason);
    if (unlikely(turn <= *capture_mask(reason)))
        observe(frame, packet, slot, fate_of(reason, verdict), !turn);
    return verdict;
}
