/* From a frame to one descriptor for both families, in one pass. */
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include "maps.h"

#include <bpf/bpf_endian.h>

/* Linux strips any number of priority tags and walks any number of extension headers, so a packet
 * with more than these is dropped: passing it would be a way round the rules. */
enum { MAX_VLAN_TAGS = 8, MAX_EXTENSIONS = 12 };
/* So many of the longest end before this, which bounds an offset for the verifier. */
enum { OFFSET_MASK = 0x7fff };

enum { VLAN_TAG_LENGTH = 4, TCP_HEADER_LENGTH = 20, UDP_HEADER_LENGTH = 8, ICMP_HEADER_LENGTH = 4 };
enum { TCP_FLAGS_AT = 13, TCP_WINDOW_AT = 14 };
enum { TCP_FIN = 0x01, TCP_SYN = 0x02, TCP_RST = 0x04, TCP_ACK = 0x10 };
enum { PPPOE_HEADER_LENGTH = 6, PPP_IPV4 = 0x21, PPP_IPV6 = 0x57 };
enum { IPV4_MORE_FRAGMENTS = 0x2000, IPV4_FRAGMENT_OFFSET = 0x1fff };
enum { IPV6_MORE_FRAGMENTS = 0x0001, IPV6_FRAGMENT_OFFSET = 0xfff8 };

enum parsed { PARSED_IP, PARSED_EXEMPT, PARSED_MALFORMED };

enum piece { PIECE_WHOLE, PIECE_FIRST, PIECE_LATER };

/* The first eight bytes of a TCP or UDP header. */
union transport {
    __u64 word;
    struct {
        __be16 source_port, port;
        __be16 udp_length, udp_checksum;
    };
    struct {
        __u32 ports;
        __be32 sequence;
    };
};

struct packet {
    struct wire_address source;
    union transport transport;
    __u32 service;
    __u32 bytes; /* of the frame */
    __u32 ip_length;
    union {
        __u32 datagram;      /* a fragment's identification */
        __u32 more_segments; /* of a whole packet, after its first */
    };
    __u16 ip_at, transport_at; /* offsets in the frame */
    __u8 family;               /* the source's: a client behind NAT64 is its IPv4 address */
    bool is_ipv6;
    __u8 piece;
    __u8 tcp_flags;
};

INLINE __u32 segments_of(const struct packet *packet)
{
    return FRAMES_MERGE && packet->piece == PIECE_WHOLE ? 1 + packet->more_segments : 1;
}

/* The IP packet's, in 16 bits. */
INLINE __u32 length_of(const struct packet *packet)
{
    return packet->ip_length < NUMBER_RANGE ? packet->ip_length : NUMBER_RANGE - 1;
}

/* Room for a header that is not in the frame's first buffer. */
struct header_copy {
    __u64 words[sizeof(struct ipv6hdr) / 8];
};

/* The bytes at an offset, in place or in `copy`; NULL if the frame ends before they do. */
INLINE const void *header_at(frame_t *frame, __u64 offset, __u32 length, struct header_copy *copy)
{
    const void *header = frame_start(frame) + offset;

    if (frame_starts_in_place() && likely(header + length <= frame_end(frame))) {
        __builtin_assume(header);
        return header;
    }
    return frame_load(frame, offset, copy, length) ? NULL : copy;
}

INLINE struct wire_address ipv6_address(const void *address)
{
    const __be64 *halves = address;

    return (struct wire_address){bpf_be64_to_cpu(halves[0]), bpf_be64_to_cpu(halves[1])};
}

INLINE struct wire_address ipv4_address(__be32 address)
{
    return (struct wire_address){bpf_be64_to_cpu(address), 0};
}

/* Few policies and few packets need it, so the descriptor does not carry it. */
INLINE struct wire_address destination_of(frame_t *frame, const struct packet *packet,
                                          struct header_copy *copy)
{
    __u64 at = packet->ip_at & OFFSET_MASK;

    if (packet->is_ipv6) {
        const void *address = header_at(frame, at + offsetof(struct ipv6hdr, daddr), 16, copy);

        return address ? ipv6_address(address) : (struct wire_address){0};
    }

    const __be32 *address = header_at(frame, at + offsetof(struct iphdr, daddr), 4, copy);
    return ipv4_address(address ? *address : 0);
}

INLINE bool is_syn(const struct packet *packet)
{
    return packet->service - SERVICE_TCP_SYN < NUMBER_RANGE;
}

/* Where the parser stands: at a header of the kind `next`, an EtherType or an IP protocol. */
struct cursor {
    __u64 at, next;
};

INLINE bool is_vlan(__u64 type)
{
    return type == bpf_htons(ETH_P_8021Q) || type == bpf_htons(ETH_P_8021AD) ||
           type == bpf_htons(ETH_P_QINQ1);
}

INLINE bool is_ip(__u64 type)
{
    return likely(type == bpf_htons(ETH_P_IP)) || opaque(type) == bpf_htons(ETH_P_IPV6);
}

/* Linux takes a PPP protocol that is compressed to its last byte, though PPPoE forbids that. */
INLINE enum parsed parse_pppoe(frame_t *frame, struct cursor *cursor, struct header_copy *copy)
{
    const __u8 *header = header_at(frame, cursor->at, PPPOE_HEADER_LENGTH + 2, copy);

    if (!header)
        return PARSED_MALFORMED;

    __u64 protocol = header[PPPOE_HEADER_LENGTH], length = PPPOE_HEADER_LENGTH + 1;
    if (!protocol)
        protocol = header[length++];
    if (protocol != PPP_IPV4 && protocol != PPP_IPV6)
        return PARSED_EXEMPT;
    *cursor = (struct cursor){verifier_barrier(cursor->at + length) & 0xff,
                              bpf_htons(protocol == PPP_IPV4 ? ETH_P_IP : ETH_P_IPV6)};
    return PARSED_IP;
}

INLINE enum parsed parse_link(frame_t *frame, struct cursor *cursor, struct header_copy *copy)
{
    if (config.mode.raw_ip) {
        const __u8 *first = header_at(frame, 0, 1, copy);

        *cursor = (struct cursor){0, bpf_htons(first && *first >> 4 == 6 ? ETH_P_IPV6 : ETH_P_IP)};
        return PARSED_IP;
    }

    const struct ethhdr *ethernet = header_at(frame, 0, ETH_HLEN, copy);
    if (unlikely(!ethernet))
        return PARSED_MALFORMED;
    *cursor = (struct cursor){ETH_HLEN, ethernet->h_proto};
    if (likely(is_ip(cursor->next)))
        return PARSED_IP;

#pragma nounroll
    for (__u64 at = ETH_HLEN; at < ETH_HLEN + MAX_VLAN_TAGS * VLAN_TAG_LENGTH;) {
        if (!is_vlan(cursor->next))
            break;

        const __be16 *tag = header_at(frame, at, VLAN_TAG_LENGTH, copy);
        if (!tag)
            return PARSED_MALFORMED;
        at += VLAN_TAG_LENGTH;
        *cursor = (struct cursor){verifier_barrier(at) & 0xff, tag[1]};
        if (is_ip(cursor->next))
            return PARSED_IP;
    }
    if (cursor->next == bpf_htons(ETH_P_PPP_SES))
        return parse_pppoe(frame, cursor, copy);
    return is_vlan(cursor->next) ? PARSED_MALFORMED : PARSED_EXEMPT;
}

/* A length of 0 marks a TCP segment that was merged beyond 64 kB (BIG TCP). */
INLINE void set_lengths(frame_t *frame, __u32 stated, __u32 header, struct packet *packet)
{
    packet->ip_length = header + stated;
    packet->bytes = opaque(frame_end(frame) - frame_start(frame));
    if (likely(stated && is_whole_frame(frame, packet->bytes, packet->ip_at + packet->ip_length)))
        return;
    packet->bytes = frame_length(frame);
    if (!stated && packet->bytes > 0xffff)
        packet->ip_length = packet->bytes - packet->ip_at;
}

INLINE bool is_fragment(const struct iphdr *ip)
{
    return ip->frag_off & bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET);
}

INLINE bool parse_ipv4(frame_t *frame, struct cursor *cursor, struct packet *packet,
                       struct header_copy *copy)
{
    const struct iphdr *ip = header_at(frame, cursor->at, sizeof *ip, copy);

    if (unlikely(!ip))
        return false;

    /* The version and header length share a byte; from 0x45 to 0x4f is valid. */
    __u64 option_words = opaque(*(const __u8 *)ip - 0x45ULL);
    if (unlikely(option_words > 10))
        return false;
    packet->source = ipv4_address(ip->saddr);
    if (is_fragment(ip)) {
        packet->datagram = ip->protocol << 16 | ip->id;
        packet->piece = ip->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET) ? PIECE_LATER : PIECE_FIRST;
    }
    *cursor = (struct cursor){cursor->at + sizeof *ip + option_words * 4, ip->protocol};
    set_lengths(frame, bpf_ntohs(ip->tot_len), 0, packet);
    return true;
}

INLINE bool is_extension(__u64 protocol)
{
    const __u64 extensions = 1ULL << IPPROTO_HOPOPTS | 1ULL << IPPROTO_ROUTING |
                             1ULL << IPPROTO_FRAGMENT | 1ULL << IPPROTO_AH |
                             1ULL << IPPROTO_DSTOPTS;

    return protocol < 64 && extensions >> protocol & 1;
}

/* Steps over extension headers, up to a later fragment's data. Returns whether they have an end. */
INLINE bool skip_extensions(frame_t *frame, struct cursor *cursor, struct packet *packet,
                            struct header_copy *copy)
{
#pragma nounroll
    for (int i = 0; i < MAX_EXTENSIONS; i++) {
        const struct extension {
            __u8 next, length;
            __be16 fragment;
            __be32 datagram;
        } *header = header_at(frame, cursor->at, sizeof *header, copy);

        if (!header)
            return false;

        __u64 length =
            cursor->next == IPPROTO_AH ? (header->length + 2) * 4 : (header->length + 1) * 8;
        if (cursor->next == IPPROTO_FRAGMENT) {
            length = sizeof *header;
            if (header->fragment & bpf_htons(IPV6_FRAGMENT_OFFSET | IPV6_MORE_FRAGMENTS)) {
                /* Fragments within fragments would hide the inner first one. */
                if (packet->piece != PIECE_WHOLE)
                    return false;
                packet->piece =
                    header->fragment & bpf_htons(IPV6_FRAGMENT_OFFSET) ? PIECE_LATER : PIECE_FIRST;
                packet->datagram = header->datagram;
            }
        }
        *cursor =
            (struct cursor){verifier_barrier(cursor->at + length) & OFFSET_MASK, header->next};
        if (packet->piece == PIECE_LATER || !is_extension(cursor->next))
            return true;
    }
    return false;
}

INLINE bool parse_ipv6(frame_t *frame, struct cursor *cursor, struct packet *packet,
                       struct header_copy *copy)
{
    const struct ipv6hdr *ip = header_at(frame, cursor->at, sizeof *ip, copy);

    if (unlikely(!ip || ip->version != 6))
        return false;
    packet->is_ipv6 = true;
    packet->family = FAMILY_IPV6;
    packet->source = ipv6_address(&ip->saddr);
    if (is_nat64(packet->source)) {
        packet->family = FAMILY_IPV4;
        packet->source = without_nat64(packet->source);
    }
    *cursor = (struct cursor){cursor->at + sizeof *ip, ip->nexthdr};
    set_lengths(frame, bpf_ntohs(ip->payload_len), sizeof *ip, packet);
    return likely(!is_extension(cursor->next)) || skip_extensions(frame, cursor, packet, copy);
}

/* Neighbour discovery, and the listener reports without which a switch stops sending it. No router
 * forwards either, so they can only come from the link itself. */
INLINE bool keeps_link_alive(frame_t *frame, const struct packet *packet, __u32 type,
                             struct header_copy *copy)
{
    enum { QUERY = 130, DONE = 132, ROUTER_SOLICITATION = 133, REDIRECT = 137, REPORT_V2 = 143 };
    enum { LINK_LOCAL = 0xfe80 >> 6 };

    if (!packet->is_ipv6 || packet->piece != PIECE_WHOLE)
        return false;
    if (type >= ROUTER_SOLICITATION && type <= REDIRECT) {
        const struct ipv6hdr *ip = header_at(frame, packet->ip_at & OFFSET_MASK, sizeof *ip, copy);

        return ip && ip->hop_limit == 255;
    }
    return ((type >= QUERY && type <= DONE) || type == REPORT_V2) &&
           packet->family == FAMILY_IPV6 && packet->source.high >> 54 == LINK_LOCAL;
}

/* A header that lies in the padding behind the IP packet is not one that the kernel will read, and
 * could show other flags than the reassembled packet has. */
INLINE const __u8 *transport_header(frame_t *frame, const struct packet *packet, __u64 at,
                                    __u32 length, struct header_copy *copy)
{
    if (unlikely(at + length > packet->ip_at + packet->ip_length))
        return NULL;
    return header_at(frame, at, length, copy);
}

INLINE void read_udp(const __u8 *header, struct packet *packet)
{
    packet->transport.word = *(const __u64 *)header;
    packet->service = SERVICE_UDP + bpf_ntohs(((const union transport *)header)->port);
}

INLINE void read_tcp(const __u8 *header, struct packet *packet)
{
    packet->transport.word = *(const __u64 *)header;
    packet->tcp_flags = header[TCP_FLAGS_AT];
    packet->service = bpf_ntohs(((const union transport *)header)->port);
    if ((packet->tcp_flags & (TCP_SYN | TCP_ACK)) == TCP_SYN)
        packet->service += SERVICE_TCP_SYN;
}

INLINE enum parsed parse_transport(frame_t *frame, struct cursor cursor, struct packet *packet,
                                   struct header_copy *copy)
{
    const __u8 *header;

    packet->transport_at = cursor.at;
    if (unlikely(packet->piece == PIECE_LATER)) {
        packet->service = SERVICE_FRAGMENT + cursor.next;
    } else if (cursor.next == IPPROTO_UDP) {
        if (unlikely(
                !(header = transport_header(frame, packet, cursor.at, UDP_HEADER_LENGTH, copy))))
            return PARSED_MALFORMED;
        read_udp(header, packet);
    } else if (likely(opaque(cursor.next) == IPPROTO_TCP)) {
        if (unlikely(
                !(header = transport_header(frame, packet, cursor.at, TCP_HEADER_LENGTH, copy))))
            return PARSED_MALFORMED;
        read_tcp(header, packet);
    } else if (cursor.next == IPPROTO_ICMP || cursor.next == IPPROTO_ICMPV6) {
        if (!(header = transport_header(frame, packet, cursor.at, ICMP_HEADER_LENGTH, copy)))
            return PARSED_MALFORMED;
        packet->service = (cursor.next == IPPROTO_ICMP ? SERVICE_ICMP : SERVICE_ICMPV6) + *header;
        if (cursor.next == IPPROTO_ICMPV6 && keeps_link_alive(frame, packet, *header, copy))
            return PARSED_EXEMPT;
    } else if (cursor.at > packet->ip_at + packet->ip_length) {
        return PARSED_MALFORMED;
    } else {
        packet->service = SERVICE_OTHER + cursor.next;
    }
    return PARSED_IP;
}

/* `packet` is complete only for PARSED_IP. */
INLINE enum parsed parse(frame_t *frame, struct packet *packet, struct header_copy *copy)
{
    struct cursor cursor;

    *packet = (struct packet){0};

    enum parsed parsed = parse_link(frame, &cursor, copy);
    if (unlikely(parsed != PARSED_IP))
        return parsed;
    packet->ip_at = cursor.at;
    if (likely(cursor.next == bpf_htons(ETH_P_IP)) ? !parse_ipv4(frame, &cursor, packet, copy)
                                                   : !parse_ipv6(frame, &cursor, packet, copy))
        return PARSED_MALFORMED;
    return parse_transport(frame, cursor, packet, copy);
}

/* So that the verifier follows what comes next once, and not for each kind of packet. */
INLINE void merge_parser_paths(struct packet *packet)
{
    packet->source.low = verifier_barrier(packet->source.low);
    packet->transport.word = verifier_barrier(packet->transport.word);
    packet->service = verifier_barrier(packet->service);
    packet->ip_length = verifier_barrier(packet->ip_length);
    packet->ip_at = verifier_barrier(packet->ip_at);
}

/* The part of `parse_plain` that is the same in both families. */
INLINE bool parse_plain_transport(const frame_t *frame, const __u8 *start, const void *end,
                                  __u32 protocol, struct packet *packet)
{
    const __u8 *header = start + packet->transport_at;
    __u64 first = opaque(end - (void *)start), stated = ETH_HLEN + (__u64)packet->ip_length;

    if (unlikely(!is_whole_frame(frame, first, stated)))
        return false;
    packet->bytes = first;
    if (protocol == IPPROTO_UDP) {
        read_udp(header, packet);
        return likely(stated >= packet->transport_at + UDP_HEADER_LENGTH);
    }
    if (unlikely(protocol != IPPROTO_TCP || (void *)(header + TCP_HEADER_LENGTH) > end))
        return false;
    read_tcp(header, packet);
    return likely(stated >= packet->transport_at + TCP_HEADER_LENGTH);
}

/* Nearly every frame is a whole TCP or UDP packet with no tag, option or extension, in one buffer.
 * Its fields are at fixed offsets, so it needs no cursor. Returns false for any other. */
INLINE bool parse_plain(frame_t *frame, struct packet *packet)
{
    const void *start = frame_start(frame), *end = frame_end(frame);
    const struct iphdr *ipv4 = start + ETH_HLEN;
    const struct ipv6hdr *ipv6 = start + ETH_HLEN;

    if (config.mode.raw_ip || unlikely((void *)(ipv4 + 1) + UDP_HEADER_LENGTH > end))
        return false;

    __u64 type = *(const __be16 *)(start + 2 * ETH_ALEN);
    if (likely(type == bpf_htons(ETH_P_IP))) {
        if (unlikely(*(const __u8 *)ipv4 != 0x45 || is_fragment(ipv4)))
            return false;
        *packet = (struct packet){.source = ipv4_address(ipv4->saddr),
                                  .ip_length = bpf_ntohs(ipv4->tot_len),
                                  .ip_at = ETH_HLEN,
                                  .transport_at = ETH_HLEN + sizeof *ipv4};
        return parse_plain_transport(frame, start, end, ipv4->protocol, packet);
    }
    if (opaque(type) != bpf_htons(ETH_P_IPV6) || (void *)(ipv6 + 1) + UDP_HEADER_LENGTH > end ||
        ipv6->version != 6 || ipv6_address(&ipv6->saddr).high == NAT64_PREFIX)
        return false;
    *packet = (struct packet){.source = ipv6_address(&ipv6->saddr),
                              .ip_length = sizeof *ipv6 + bpf_ntohs(ipv6->payload_len),
                              .ip_at = ETH_HLEN,
                              .transport_at = ETH_HLEN + sizeof *ipv6,
                              .family = FAMILY_IPV6,
                              .is_ipv6 = true};
    return parse_plain_transport(frame, start, end, ipv6->nexthdr, packet);
}
