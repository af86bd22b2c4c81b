#include "support/frames.h"

#include <linux/if_ether.h>
#include <stdlib.h>

ip_address address_from(const char *text)
{
    ip_address address;

    if (!address_parse(text_of(text), &address))
        abort();
    return address;
}

static void put(struct frame *frame, ip_address value, size_t size)
{
    while (size--)
        frame->bytes[frame->length++] = size < sizeof value ? (uint8_t)(value >> size * 8) : 0;
}

static void put_transport(const struct shape *shape, unsigned protocol, struct frame *frame)
{
    if (shape->fragment_offset) {
        put(frame, 0, 8);
    } else if (protocol == IPPROTO_UDP || protocol == IPPROTO_TCP) {
        put(frame, shape->source_port ?: 40000, 2);
        put(frame, shape->port ?: 53, 2);
        if (protocol == IPPROTO_UDP) {
            put(frame, (8 + shape->payload + shape->to_come) << 16, 4);
        } else {
            put(frame, shape->sequence, 4);
            put(frame, shape->acknowledgement, 4);
            put(frame, 0x5000 | (shape->tcp_flags ?: TCP_ACK), 2);
            put(frame, shape->window, 2);
            put(frame, 0, 4);
        }
    } else {
        put(frame, shape->icmp_type, 1);
        put(frame, 0, 7);
    }
    put(frame, 0, shape->payload);
    if (shape->content)
        memcpy(frame->bytes + frame->length - shape->payload, shape->content, shape->payload);
}

static void set_length(const struct shape *shape, struct frame *frame, size_t at, size_t from)
{
    size_t length = frame->length - from - shape->padding;

    frame->bytes[at] = (uint8_t)(length >> 8);
    frame->bytes[at + 1] = (uint8_t)length;
}

static void put_ipv4(const struct shape *shape, ip_address from, unsigned protocol,
                     struct frame *frame)
{
    size_t start = frame->length;

    put(frame, (0x45 + shape->option_words) << 24, 4);
    put(frame, shape->datagram, 2);
    put(frame, (shape->more_fragments ? 0x2000 : 0) | shape->fragment_offset, 2);
    put(frame, shape->hop_limit ?: 64, 1);
    put(frame, protocol << 16, 3);
    put(frame, from, 4);
    put(frame, address_from(shape->to ?: "198.51.100.1"), 4);
    for (unsigned i = 0; i < shape->option_words; i++)
        put(frame, 0x01010101, 4);
    put_transport(shape, protocol, frame);
    set_length(shape, frame, start + 2, start);
}

static void put_ipv6(const struct shape *shape, ip_address from, unsigned protocol,
                     struct frame *frame)
{
    bool fragment = shape->more_fragments || shape->fragment_offset;
    unsigned last = fragment ? IPPROTO_FRAGMENT : protocol, count = shape->extension_count;
    size_t start = frame->length;

    put(frame, 0x60000000, 4);
    put(frame, count ? shape->extensions[0] : last, 3);
    put(frame, shape->hop_limit ?: 64, 1);
    put(frame, from, 16);
    put(frame, address_from(shape->to ?: "2001:db8:ffff::1"), 16);
    for (unsigned i = 0; i < count; i++) {
        unsigned kind = shape->extensions[i];

        /* Sixteen bytes each, which AH counts in its own way; a fragment header has eight. */
        put(frame, i + 1 < count ? shape->extensions[i + 1] : last, 1);
        put(frame,
            kind == IPPROTO_AH       ? 2
            : shape->long_extensions ? 255
                                     : kind != IPPROTO_FRAGMENT,
            1);
        put(frame, 0, kind == IPPROTO_FRAGMENT ? 6 : shape->long_extensions ? 2046 : 14);
    }
    if (fragment) {
        put(frame, protocol << 24 | shape->fragment_offset << 3 | shape->more_fragments, 4);
        put(frame, shape->datagram, 4);
    }
    put_transport(shape, protocol, frame);
    set_length(shape, frame, start + 4, start + 40);
}

void frame_build(const struct shape *shape, struct frame *frame)
{
    ip_address from = address_from(shape->from ?: "192.0.2.1") + shape->offset;
    bool ipv4 = address_is_ipv4(from);

    frame->length = 0;
    if (!shape->raw_ip) {
        put(frame, 0x020000000002, ETH_ALEN);
        put(frame, 0x020000000001, ETH_ALEN);
        for (unsigned i = shape->vlans; i > 0; i--)
            put(frame, (unsigned)(i > 1 ? ETH_P_8021AD : ETH_P_8021Q) << 16 | i, 4);
        put(frame,
            shape->ether_type
                ?: shape->pppoe ? ETH_P_PPP_SES
               : ipv4           ? ETH_P_IP
                                : ETH_P_IPV6,
            2);
        if (shape->pppoe) {
            put(frame, 0x110000070000, 6);
            put(frame, ipv4 ? 0x21 : 0x57, shape->pppoe);
        }
    }
    (ipv4 ? put_ipv4 : put_ipv6)(shape, from, shape->protocol ?: IPPROTO_UDP, frame);
    frame->length -= shape->cut;
}
