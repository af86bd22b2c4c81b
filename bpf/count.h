/* The one exit: every verdict is counted, and a few are sampled for `top`. */
#pragma once

#include "parse.h"

struct filter_verdict {
    __u32 slot;
    __u32 reason;
    __u32 action;
};

INLINE __u32 *sample_mask(__u32 reason)
{
    return reason == REASON_PASSED ? &state.sample_masks[0] : &state.sample_masks[1];
}

/* A filling ring makes the samples rarer, so that it has room for the whole of a sudden burst; and
 * a full one goes on doing so, so with nobody reading they soon cost nothing. The reader makes them
 * more frequent again. Cores that race here lose one doubling. */
INLINE void send_sample(struct sample *sample, __u32 *mask)
{
    enum { SIXTEENTHS_FOR_FREE = 5 };
    __u64 sixteenths = bpf_ringbuf_query(&samples, BPF_RB_AVAIL_DATA) / (SAMPLE_RING_BYTES / 16);

    if (bpf_ringbuf_output(&samples, sample, sizeof *sample, BPF_RB_NO_WAKEUP) ||
        *mask < (1U << (sixteenths & 31) >> SIXTEENTHS_FOR_FREE) / 2)
        WRITE_ONCE(*mask, (*mask * 2 + 1) & RAREST_SAMPLING);
}

/* It parses the packet again, so that the usual path need keep nothing for it. */
VERIFIED_ONCE int take_sample(struct xdp_md *frame, __u32 slot, __u32 reason, __u32 action)
{
    struct packet packet = {0};
    struct details details = {0};
    __u32 *mask = sample_mask(reason);
    bool is_ip =
        parse(frame, config.features & FEATURE_RAW_IP, &packet, &details) != PARSED_MALFORMED &&
        details.ip_length;
    struct sample sample = {.source = packet.source,
                            .service = is_ip ? packet.service : SERVICES,
                            .bytes = bpf_xdp_get_buff_len(frame),
                            .weight = *mask + 1,
                            .slot = slot,
                            .family = packet.family,
                            .reason = reason,
                            .action = action};

    if (config.features & FEATURE_GIVEN_TIME)
        state.last = sample;
    else
        send_sample(&sample, mask);
    return 0;
}

INLINE int count(struct xdp_md *frame, struct filter_verdict verdict, __u64 bytes)
{
    struct counters *counted = counters_of(verdict.slot);
    __u64 reason = __builtin_constant_p(verdict.reason) ? verdict.reason : opaque(verdict.reason);

    if (unlikely(!counted || reason >= REASONS))
        return (int)verdict.action;

    struct tally *tally = &counted->tallies[reason];
    tally->bytes += bytes;

    /* Scrambled, so that senders who take turns are sampled alike. The mask of a program whose time
     * is given stays 0. */
    __u32 turn = ++tally->packets * 0x9e3779b97f4a7c15 >> 32;
    if (unlikely(!(turn & *sample_mask(verdict.reason))))
        take_sample(frame, verdict.slot, verdict.reason, verdict.action);
    return (int)verdict.action;
}
