/* A frame at the tc hook; xdp_frame.h says what each name means. */
#pragma once

#include "maps.h"

typedef struct __sk_buff frame_t;

enum { FRAMES_MERGE = true, CHECKSUMS_OFFLOAD = true };

/* Some tunnels leave their outer headers in front of the packet. */
INLINE bool frame_starts_in_place(void)
{
    return !BRANCH(config.mode.raw_ip);
}

INLINE void *frame_start(const frame_t *frame)
{
    return (void *)(long)READ_ONCE(frame->data);
}

INLINE void *frame_end(const frame_t *frame)
{
    return (void *)(long)READ_ONCE(frame->data_end);
}

INLINE __u32 frame_length(frame_t *frame)
{
    return frame->len;
}

INLINE __u32 frame_interface(const frame_t *frame)
{
    return frame->ifindex;
}

INLINE bool is_whole_frame(const frame_t *frame, __u64 first, __u64 stated)
{
    return likely(stated <= first) && likely(first == frame->len);
}

/* Without a link header this reaches only the first buffer, which tc.bpf.c fills. */
INLINE long frame_load(frame_t *frame, __u32 offset, void *to, __u32 length)
{
    return frame_starts_in_place()
               ? bpf_skb_load_bytes(frame, offset, to, length)
               : bpf_skb_load_bytes_relative(frame, offset, to, length, BPF_HDR_START_NET);
}

INLINE long frame_store(frame_t *frame, __u32 offset, void *from, __u32 length)
{
    return bpf_skb_store_bytes(frame, offset, from, length, BPF_F_RECOMPUTE_CSUM);
}

/* What is left is no longer a merged packet. */
INLINE long frame_truncate(frame_t *frame, __u32 length)
{
    return bpf_skb_change_tail(frame, length, 0);
}

INLINE __u32 frame_segment_size(const frame_t *frame)
{
    return frame->gso_size;
}

INLINE __u32 frame_segment_count(const frame_t *frame)
{
    return frame->gso_segs;
}

/* The kernel applies a change of the pseudo-header to either kind of checksum, and any other change
 * only to a finished one. So these two cancel out, unless the checksum is left to the card. */
INLINE long frame_offload_checksum(frame_t *frame, __u32 offset, __u16 finished, __u16 pseudo)
{
    const __u64 never_zero = BPF_F_MARK_MANGLED_0 | BPF_F_MARK_ENFORCE;
    __u32 change = pseudo + (__u16)~finished;

    return bpf_l4_csum_replace(frame, offset, 0, change, BPF_F_PSEUDO_HDR | never_zero)
               ?: bpf_l4_csum_replace(frame, offset, 0, ~change, never_zero);
}

INLINE long frame_change_pseudo_header(frame_t *frame, __u32 offset, __be16 from, __be16 to)
{
    return bpf_l4_csum_replace(frame, offset, from, to,
                               BPF_F_PSEUDO_HDR | BPF_F_MARK_MANGLED_0 | sizeof to);
}
