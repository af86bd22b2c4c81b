/* tcpdump sees packets after GRO has merged them. This splits one into those that came over the
 * wire, taking each but the last to have filled the MTU. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct segments {
    uint8_t *ip, *transport;
    size_t headers; /* from the frame's start to the payload */
    size_t size;    /* of a full segment's payload */
    size_t left;    /* of the payload; 0 if no segment is to come */
    size_t ip_at;
    uint8_t protocol, tcp_flags;
    uint32_t sequence;
};

/* Finds the IP header behind an Ethernet header and its tags. */
size_t frame_ip_offset(const uint8_t *frame, size_t length);

/* `length` is the frame's whole length; the buffer holds its start, and at least its first `ip_at`
 * plus `mtu` bytes. `left` is 0 in the result unless it is a TCP or UDP packet over the MTU. */
struct segments segments_of_frame(uint8_t *frame, size_t length, size_t ip_at, size_t mtu);

/* Rewrites the frame's headers as the next segment's, and returns its length. */
size_t segments_next(struct segments *segments);
