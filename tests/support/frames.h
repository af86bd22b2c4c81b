/* Frames built from a description, for tests and benchmarks. */
#pragma once

#include <netinet/in.h>

#include "base/address.h"

enum { MAX_FRAME = 65536 };
enum { TCP_SYN = 0x02, TCP_RST = 0x04, TCP_ACK = 0x10 };

/* What is left zero gives a whole UDP packet from 192.0.2.1 to port 53, with no payload. */
struct shape {
    const char *from, *to;
    unsigned offset; /* added to the source address */
    unsigned protocol, port, source_port, tcp_flags, icmp_type, hop_limit;
    unsigned sequence, acknowledgement, window;
    unsigned payload;
    const void *content; /* of the payload, instead of zeros */
    unsigned vlans, option_words;
    unsigned extensions[16], extension_count;
    unsigned datagram, fragment_offset; /* in units of 8 bytes */
    bool more_fragments;
    unsigned to_come; /* of a first fragment: the UDP bytes in the later ones */
    bool raw_ip;
    unsigned pppoe; /* the bytes of its protocol number: 2, or 1 if compressed */
    bool long_extensions;
    unsigned ether_type; /* instead of IP's */
    unsigned cut;        /* bytes taken off the frame's end */
    unsigned padding;    /* bytes at the end that the IP length leaves out */
};

struct frame {
    size_t length;
    uint8_t bytes[MAX_FRAME];
};

ip_address address_from(const char *text);
void frame_build(const struct shape *shape, struct frame *frame);
