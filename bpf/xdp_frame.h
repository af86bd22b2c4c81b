/* A frame at the XDP hook. This is all that the filter knows of its hook: another hook defines the
 * same names, and includes filter.h. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "compiler.h"

typedef struct xdp_md frame_t;

/* Whether one frame can stand for several packets; see segments.h. */
enum { FRAMES_MERGE = false };
/* Whether a checksum can be left to a card; see `frame_offload_checksum`. */
enum { CHECKSUMS_OFFLOAD = false };

/* Whether offsets count from `frame_start`. If not, only `frame_load` finds the packet. */
INLINE bool frame_starts_in_place(void)
{
    return true;
}

/* The first buffer, which may hold any part of the frame or none. Each reads anew, which is cheaper
 * than keeping a register. */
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
    return bpf_xdp_get_buff_len(frame);
}

INLINE __u32 frame_interface(const frame_t *frame)
{
    return frame->ingress_ifindex;
}

/* Whether the first buffer, of so many bytes, is the whole frame; `stated` is the length by the IP
 * header. A driver spills into a second buffer only a jumbo frame, or a payload that it splits from
 * its headers, so most frames need no call to tell. */
INLINE bool is_whole_frame(const frame_t *frame, __u64 first, __u64 stated)
{
    enum { LARGEST_PLAIN_FRAME = 1522 };

    return likely(stated <= first) && likely(first <= LARGEST_PLAIN_FRAME);
}

/* These reach the whole frame, and return 0 or -errno. */
INLINE long frame_load(frame_t *frame, __u32 offset, void *to, __u32 length)
{
    return bpf_xdp_load_bytes(frame, offset, to, length);
}

INLINE long frame_store(frame_t *frame, __u32 offset, void *from, __u32 length)
{
    return bpf_xdp_store_bytes(frame, offset, from, length);
}

INLINE long frame_truncate(frame_t *frame, __u32 length)
{
    return bpf_xdp_adjust_tail(frame, (int)(length - frame_length(frame)));
}

/* The payload of each segment of a merged packet, and how many there are; 0 if unknown. */
INLINE __u32 frame_segment_size(const frame_t *frame)
{
    return 0;
}

INLINE __u32 frame_segment_count(const frame_t *frame)
{
    return 0;
}

/* A frame from a virtual device may have its checksum left to the card that sends it on, and then
 * holds only the sum of its pseudo-header. These two keep such a frame right; XDP meets none. */
INLINE long frame_offload_checksum(frame_t *frame, __u32 offset, __u16 finished, __u16 pseudo)
{
    return 0;
}

INLINE long frame_change_pseudo_header(frame_t *frame, __u32 offset, __be16 from, __be16 to)
{
    return 0;
}
