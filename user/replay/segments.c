#include "replay/segments.h"

#include <linux/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <stdbool.h>
#include <sys/param.h>

enum { TAG_LENGTH = 4, MOST_TAGS = 8, TCP_OFFSET_AT = 12, TCP_FLAGS_AT = 13 };

/* Headers are not aligned. */
static uint32_t load(const uint8_t *at, size_t bytes)
{
    uint32_t value = 0;

    while (bytes--)
        value = value << 8 | *at++;
    return value;
}

static void store(uint8_t *at, size_t bytes, size_t value)
{
    for (; bytes--; value >>= 8)
        at[bytes] = (uint8_t)value;
}

size_t frame_ip_offset(const uint8_t *frame, size_t length)
{
    for (size_t at = ETH_HLEN; at <= MIN(length, ETH_HLEN + MOST_TAGS * TAG_LENGTH);
         at += TAG_LENGTH) {
        uint32_t type = load(frame + at - 2, 2);

        if (type == ETH_P_IP || type == ETH_P_IPV6)
            return at;
        if (type != ETH_P_8021Q && type != ETH_P_8021AD)
            break;
    }
    return length;
}

struct segments segments_of_frame(uint8_t *frame, size_t length, size_t ip_at, size_t mtu)
{
    if (length <= ip_at + mtu)
        return (struct segments){0};

    uint8_t *ip = frame + ip_at;
    bool is_ipv6 = *ip >> 4 == 6;
    size_t ip_header = is_ipv6 ? sizeof(struct ip6_hdr) : (size_t)(*ip & 15) * 4;
    size_t stated = is_ipv6 ? load(ip + offsetof(struct ip6_hdr, ip6_plen), 2)
                            : load(ip + offsetof(struct ip, ip_len), 2);
    struct segments segments = {
        .ip = ip,
        .transport = ip + ip_header,
        .ip_at = ip_at,
        .protocol = ip[is_ipv6 ? offsetof(struct ip6_hdr, ip6_nxt) : offsetof(struct ip, ip_p)]};

    /* A length of 0 marks a packet that was merged beyond 64 kB. */
    size_t ip_length = stated ? stated + (is_ipv6 ? ip_header : 0) : length - ip_at;
    if (ip_length <= mtu || ip_length > length - ip_at ||
        (segments.protocol != IPPROTO_TCP && segments.protocol != IPPROTO_UDP) ||
        (!is_ipv6 && load(ip + offsetof(struct ip, ip_off), 2) & (IP_MF | IP_OFFMASK)))
        return (struct segments){0};

    size_t headers = ip_header + (segments.protocol == IPPROTO_TCP
                                      ? (size_t)(segments.transport[TCP_OFFSET_AT] >> 4) * 4
                                      : sizeof(struct udphdr));
    segments.headers = ip_at + headers;
    segments.size = mtu - headers;
    segments.left = ip_length - headers;
    segments.tcp_flags = segments.transport[TCP_FLAGS_AT];
    segments.sequence = load(segments.transport + offsetof(struct tcphdr, th_seq), 4);
    return segments;
}

size_t segments_next(struct segments *segments)
{
    size_t payload = MIN(segments->size, segments->left), length = segments->headers + payload;
    size_t ip_length = length - segments->ip_at;
    uint8_t *ip = segments->ip, *transport = segments->transport;

    segments->left -= payload;
    if (*ip >> 4 == 6)
        store(ip + offsetof(struct ip6_hdr, ip6_plen), 2, ip_length - sizeof(struct ip6_hdr));
    else
        store(ip + offsetof(struct ip, ip_len), 2, ip_length);
    if (segments->protocol == IPPROTO_UDP) {
        store(transport + offsetof(struct udphdr, uh_ulen), 2, sizeof(struct udphdr) + payload);
        return length;
    }
    store(transport + offsetof(struct tcphdr, th_seq), 4, segments->sequence);
    segments->sequence += (uint32_t)payload;
    transport[TCP_FLAGS_AT] = segments->tcp_flags & ~(segments->left ? TH_FIN | TH_PUSH : 0);
    return length;
}
