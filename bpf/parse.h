/* From a frame to one descriptor for both families. */
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include "maps.h"

#include <bpf/bpf_endian.h>

/* Linux strips any number of priority tags and walks any number of extension headers, so a packet
 * with more than these is dropped: passing it would be a way round the rules. */
enum { MAX_VLAN_TAGS = 8, MAX_EXTENSIONS = 12 };

enum { VLAN_TAG_LENGTH = 4, TCP_HEADER_LENGTH = 20, ICMP_HEADER_LENGTH = 4 };
enum { TCP_FLAGS_AT = 13, TCP_SYN = 0x02, TCP_ACK = 0x10 };
enum { IPV4_MORE_FRAGMENTS = 0x2000, IPV4_FRAGMENT_OFFSET = 0x1fff };
enum { IPV6_MORE_FRAGMENTS = 0x0001, IPV6_FRAGMENT_OFFSET = 0xfff8 };

enum parsed { PARSED_IP, PARSED_EXEMPT, PARSED_MALFORMED, PARSED_UNUSUAL };

/* The parser is compiled twice from one source. At the quick pace it knows only whole TCP and UDP
 * packets with plain headers, which lets the compiler keep all in registers; anything else starts
 * again at the thorough pace. */
enum pace { QUICK, THOROUGH };

enum piece { PIECE_WHOLE, PIECE_FIRST, PIECE_LATER };

struct packet {
    struct wire_address source;
    __u32 family;
    __u32 service;
    __u32 piece;
};

/* What few packets or few policies need. It is apart so that the rest can stay in registers. */
struct details {
    struct wire_address destination;
    __u32 datagram; /* a fragment's identification */
    __u32 source_port;
    __u32 ip_length;
    __u32 udp_to_come; /* the bytes of a UDP datagram that are not in this packet */
    bool in_one_buffer;
};

/* Each reads anew, which is cheaper than keeping a register. */
INLINE void *frame_start(const struct xdp_md *frame)
{
    return (void *)(long)READ_ONCE(frame->data);
}

INLINE void *frame_end(const struct xdp_md *frame)
{
    return (void *)(long)READ_ONCE(frame->data_end);
}

INLINE struct wire_address ipv6_address(const struct in6_addr *address)
{
    const __be64 *halves = (const __be64 *)address;

    return (struct wire_address){bpf_be64_to_cpu(halves[0]), bpf_be64_to_cpu(halves[1])};
}

INLINE struct wire_address ipv4_address(__be32 address)
{
    return (struct wire_address){bpf_be64_to_cpu(address), 0};
}

INLINE struct wire_address destination_of(enum family family, const void *ip)
{
    return family == FAMILY_IPV4 ? ipv4_address(((const struct iphdr *)ip)->daddr)
                                 : ipv6_address(&((const struct ipv6hdr *)ip)->daddr);
}

INLINE bool is_extension(__u32 protocol)
{
    const __u64 extensions = 1ULL << IPPROTO_HOPOPTS | 1ULL << IPPROTO_ROUTING |
                             1ULL << IPPROTO_FRAGMENT | 1ULL << IPPROTO_AH |
                             1ULL << IPPROTO_DSTOPTS;

    return protocol < 64 && extensions >> protocol & 1;
}

/* Steps over the extension headers at `payload`, up to a later fragment's data. Returns whether
 * they have an end. */
INLINE bool follow_chain(const __u8 *payload, const void *end, __u32 *protocol, __u64 *skipped,
                         struct packet *packet, struct details *details)
{
#pragma nounroll
    for (int i = 0; i < MAX_EXTENSIONS; i++) {
        const struct extension {
            __u8 next, length;
            __be16 fragment;
            __be32 datagram;
        } *header = opaque_pointer(payload + *skipped);

        if ((void *)(header + 1) > end)
            return false;

        __u64 length =
            *protocol == IPPROTO_AH ? (header->length + 2) * 4 : (header->length + 1) * 8;
        if (*protocol == IPPROTO_FRAGMENT) {
            length = sizeof *header;
            if (header->fragment & bpf_htons(IPV6_FRAGMENT_OFFSET | IPV6_MORE_FRAGMENTS)) {
                /* Fragments within fragments would hide the inner first one. */
                if (packet->piece != PIECE_WHOLE)
                    return false;
                packet->piece =
                    header->fragment & bpf_htons(IPV6_FRAGMENT_OFFSET) ? PIECE_LATER : PIECE_FIRST;
                details->datagram = header->datagram;
            }
        }
        /* MAX_EXTENSIONS of the longest are shorter than the mask. */
        *skipped = forget(*skipped + length) & 0x7fff;
        *protocol = forget(header->next) & 0xff;
        packet->piece = forget(packet->piece);
        details->datagram = forget(details->datagram);
        if (packet->piece == PIECE_LATER || !is_extension(*protocol))
            return true;
    }
    return false;
}

/* `room` is what the IP header says is left. A header that lies in the padding behind it is not
 * one that the kernel will read, and could show other flags than the reassembled packet has. */
INLINE enum parsed parse_transport(enum pace pace, const __u8 *header, const void *end, __s64 room,
                                   __u32 protocol, struct packet *packet, struct details *details)
{
    if (pace == THOROUGH)
        header = opaque_pointer(header);

    const struct udphdr *ports = (const void *)header;
    if (protocol == IPPROTO_UDP) {
        if (unlikely(room < (__s64)sizeof *ports || (void *)(ports + 1) > end))
            return PARSED_MALFORMED;
        packet->service = SERVICE_UDP + bpf_ntohs(ports->dest);
        details->udp_to_come = bpf_ntohs(ports->len) > room ? bpf_ntohs(ports->len) - room : 0;
        details->source_port = ports->source;
    } else if (protocol == IPPROTO_TCP) {
        if (unlikely(room < TCP_HEADER_LENGTH || (void *)(header + TCP_HEADER_LENGTH) > end))
            return PARSED_MALFORMED;
        packet->service = bpf_ntohs(ports->dest);
        if ((header[TCP_FLAGS_AT] & (TCP_SYN | TCP_ACK)) == TCP_SYN)
            packet->service += SERVICE_TCP_SYN;
        details->source_port = ports->source;
    } else if (pace == QUICK) {
        return PARSED_UNUSUAL;
    } else if (protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6) {
        if (room < ICMP_HEADER_LENGTH || (void *)(header + ICMP_HEADER_LENGTH) > end)
            return PARSED_MALFORMED;
        packet->service = (protocol == IPPROTO_ICMP ? SERVICE_ICMP : SERVICE_ICMPV6) + header[0];
    } else {
        if (room < 0)
            return PARSED_MALFORMED;
        packet->service = SERVICE_OTHER + protocol;
    }
    return PARSED_IP;
}

/* A length of 0 marks a TCP segment that was merged beyond 64 kB (BIG TCP). */
INLINE __u32 stated_length(enum pace pace, __u32 length, __u32 protocol, struct xdp_md *frame)
{
    if (pace == THOROUGH && !length && protocol == IPPROTO_TCP &&
        bpf_xdp_get_buff_len(frame) > 0xffff)
        return 0xffff;
    return length;
}

/* Without the call that would tell for certain. A driver spills into a second buffer only a jumbo
 * frame, or a payload that it splits from its headers. */
INLINE bool is_in_one_buffer(const void *ip, __u64 ip_length, const void *end)
{
    __u64 room = opaque(end - ip);

    return likely(ip_length <= room) && likely(room <= ETH_FRAME_LEN);
}

INLINE enum parsed parse_ipv4(enum pace pace, struct xdp_md *frame, const struct iphdr *ip,
                              const void *end, struct packet *packet, struct details *details)
{
    if (unlikely((void *)(ip + 1) > end))
        return PARSED_MALFORMED;

    /* The version and header length share a byte; from 0x45 to 0x4f is valid. */
    __u64 option_words = *(const __u8 *)ip - 0x45ULL;
    bool fragment = ip->frag_off & bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET);
    if (pace == QUICK && unlikely(option_words || fragment))
        return PARSED_UNUSUAL;
    if (option_words > 10)
        return PARSED_MALFORMED;
    option_words = pace == THOROUGH ? opaque(option_words) & 0xf : 0;

    packet->family = FAMILY_IPV4;
    packet->source = ipv4_address(ip->saddr);
    details->destination = destination_of(FAMILY_IPV4, ip);
    details->ip_length = stated_length(pace, bpf_ntohs(ip->tot_len), ip->protocol, frame);
    details->in_one_buffer = is_in_one_buffer(ip, details->ip_length, end);
    if (fragment) {
        details->datagram = ip->protocol << 16 | ip->id;
        packet->piece = ip->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET) ? PIECE_LATER : PIECE_FIRST;
        packet->service = SERVICE_FRAGMENT + ip->protocol;
        if (packet->piece == PIECE_LATER)
            return PARSED_IP;
    }

    __u64 header_length = sizeof *ip + option_words * 4;
    return parse_transport(pace, (const __u8 *)ip + header_length, end,
                           (__s64)(details->ip_length - header_length), ip->protocol, packet,
                           details);
}

/* Neighbour discovery, and the listener reports without which a switch stops sending it. No router
 * forwards either, so they can only come from the link itself. */
INLINE bool keeps_link_alive(const struct packet *packet, __u32 hop_limit)
{
    enum { QUERY = 130, DONE = 132, ROUTER_SOLICITATION = 133, REDIRECT = 137, REPORT_V2 = 143 };
    enum { LINK_LOCAL = 0xfe80 >> 6 };
    __u32 type = packet->service - SERVICE_ICMPV6;

    if (likely(type > REPORT_V2) || packet->piece != PIECE_WHOLE)
        return false;
    if (type >= ROUTER_SOLICITATION && type <= REDIRECT)
        return hop_limit == 255;
    return ((type >= QUERY && type <= DONE) || type == REPORT_V2) &&
           packet->source.high >> 54 == LINK_LOCAL;
}

INLINE enum parsed parse_ipv6(enum pace pace, struct xdp_md *frame, const struct ipv6hdr *ip,
                              const void *end, struct packet *packet, struct details *details)
{
    if (unlikely((void *)(ip + 1) > end || ip->version != 6))
        return PARSED_MALFORMED;

    const __u8 *payload = (const __u8 *)(ip + 1);
    __u32 protocol = ip->nexthdr;
    __u64 skipped = 0;

    packet->family = FAMILY_IPV6;
    packet->source = ipv6_address(&ip->saddr);
    details->destination = destination_of(FAMILY_IPV6, ip);
    details->ip_length = bpf_ntohs(ip->payload_len) + sizeof *ip;
    details->in_one_buffer =
        (pace == QUICK || ip->payload_len) && is_in_one_buffer(ip, details->ip_length, end);
    if (pace == THOROUGH && is_extension(protocol)) {
        if (!follow_chain(payload, end, &protocol, &skipped, packet, details))
            return PARSED_MALFORMED;
        packet->service = SERVICE_FRAGMENT + protocol;
        if (packet->piece == PIECE_LATER)
            return PARSED_IP;
    }

    __u32 length = stated_length(pace, details->ip_length - sizeof *ip, protocol, frame);
    enum parsed parsed = parse_transport(pace, payload + skipped, end, (__s64)(length - skipped),
                                         protocol, packet, details);
    if (pace == THOROUGH && parsed == PARSED_IP && keeps_link_alive(packet, ip->hop_limit))
        return PARSED_EXEMPT;
    return parsed;
}

INLINE bool is_vlan(__be16 type)
{
    return type == bpf_htons(ETH_P_8021Q) || type == bpf_htons(ETH_P_8021AD) ||
           type == bpf_htons(ETH_P_QINQ1);
}

INLINE enum parsed parse_ip(enum pace pace, enum family family, struct xdp_md *frame,
                            const void *ip, const void *end, struct packet *packet,
                            struct details *details)
{
    if (family == FAMILY_IPV4)
        return parse_ipv4(pace, frame, ip, end, packet, details);
    return parse_ipv6(pace, frame, ip, end, packet, details);
}

/* The link header's EtherType, and where the header ends; 0 if the frame is too short for one. */
INLINE __be16 outer_type(const __u8 *start, const void *end, bool raw_ip, const void **payload)
{
    __be16 type = 0;

    *payload = start + ETH_HLEN;
    if (likely(*payload <= end)) {
        type = *(const __be16 *)(start + 2 * ETH_ALEN);
        if (unlikely(raw_ip)) {
            *payload = start;
            type = *start >> 4 == 6 ? bpf_htons(ETH_P_IPV6) : bpf_htons(ETH_P_IP);
        }
    }
    return type;
}

/* Returns how many VLAN tags it stepped over, and leaves the type that follows them. */
INLINE __u64 skip_tags(const __be16 *tag, const void *end, __be16 *type)
{
    __u64 tags = 0;

    /* Unrolled, since Linux 6.1 refuses a loop that the compiler enters in the middle. */
#pragma unroll
    for (; tags < MAX_VLAN_TAGS; tags++) {
        if (!is_vlan(*type) || (void *)(tag + 2) > end)
            break;
        *type = tag[1];
        tag = opaque_pointer(tag + 2);
    }
    return tags;
}

INLINE enum parsed parse(struct xdp_md *frame, bool raw_ip, struct packet *packet,
                         struct details *details)
{
    const void *at, *end = frame_end(frame);
    __be16 type = outer_type(frame_start(frame), end, raw_ip, &at);

    if (at > end)
        return PARSED_MALFORMED;
    /* The verifier would otherwise follow the rest once for each number of tags. */
    at += (forget(skip_tags(at, end, &type)) & 0xf) * VLAN_TAG_LENGTH;
    type = forget(type);
    if (type == bpf_htons(ETH_P_IP))
        return parse_ipv4(THOROUGH, frame, at, end, packet, details);
    if (type == bpf_htons(ETH_P_IPV6))
        return parse_ipv6(THOROUGH, frame, at, end, packet, details);
    return is_vlan(type) ? PARSED_MALFORMED : PARSED_EXEMPT;
}

INLINE __u64 first_buffer_length(const struct xdp_md *frame)
{
    return frame_end(frame) - frame_start(frame);
}

INLINE __u64 frame_length(struct xdp_md *frame, bool in_one_buffer)
{
    return likely(in_one_buffer) ? first_buffer_length(frame) : bpf_xdp_get_buff_len(frame);
}

/* So that the verifier follows what comes next once, and not for each kind of packet. */
INLINE void forget_parsing(struct packet *packet, struct details *details)
{
    packet->source = (struct wire_address){forget(packet->source.high), forget(packet->source.low)};
    packet->service = forget(packet->service);
    packet->piece = forget(packet->piece);
    details->source_port = forget(details->source_port);
    details->ip_length = forget(details->ip_length);
    details->datagram = forget(details->datagram);
    details->udp_to_come = forget(details->udp_to_come);
}

/* Of a packet that parsed at the quick pace. The compiler then drops the first reading, which would
 * hold registers on every packet for the few that need it. */
INLINE void reread_details(enum family family, const void *ip, struct details *details)
{
    const struct udphdr *ports;

    ip = opaque_pointer(ip);
    ports = ip + (family == FAMILY_IPV4 ? sizeof(struct iphdr) : sizeof(struct ipv6hdr));
    details->destination = destination_of(family, ip);
    details->source_port = ports->source;
}
