#include "base/address.h"

#include <arpa/inet.h>

#include "base/buffer.h"
#include "base/compiler.h"

/*
 * Takes the number that `bytes` start with, which are four in little-endian order, and returns its
 * length. It has no branch, since that length is as good as random. Sets a bit of `*faults` unless
 * the number is an octet without a leading zero.
 */
ALWAYS_INLINE unsigned take_octet(uint32_t bytes, uint32_t *octets, uint32_t *faults)
{
    static const uint16_t least[] = {UINT16_MAX, 0, 10, 100};
    uint32_t digits = bytes ^ 0x30303030;
    uint32_t others = ((digits + 0x76767676) | digits) & 0x80808080;
    unsigned length = (unsigned)__builtin_ctz(others | 0x80000000) / 8;
    /* With the digits in the top bytes, one product joins them in pairs and another joins those. */
    uint32_t aligned = (uint32_t)((uint64_t)digits << (32 - 8 * length));
    uint32_t value = (aligned * (10 << 8 | 1) >> 8 & 0xff00ff) * (100 << 16 | 1) >> 16;

    *faults |= (value - least[length]) | value;
    *octets = *octets << 8 | value;
    return length;
}

/* These accept just what inet_pton does. On varied IPv6 addresses that takes 127 ns against 40,
 * which is a third more for a decision; and IPv6 needs the IPv4 parser for its dotted form. */
ALWAYS_INLINE bool ipv4_parse(const char *at, const char *end, uint32_t *address)
{
    uint32_t octets = 0, faults = 0, bytes;

    if (end - at < (ptrdiff_t)strlen("0.0.0.0"))
        return false;
#pragma GCC unroll 4
    for (int part = 0; part < 4; part++) {
        const char *from = part == 3 || (part > 0 && at > end - 4) ? end - 4 : at;

        if (at < from)
            return false;
        memcpy(&bytes, from, sizeof bytes);
        at += take_octet(le32toh(bytes) >> 8 * (at - from), &octets, &faults);
        if (part < 3 && (at >= end - 1 || *at++ != '.'))
            return false;
    }
    *address = octets;
    return at == end && faults <= 255;
}

NEVER_INLINE bool dotted_end_parse(const char *at, const char *end, uint32_t *address)
{
    return ipv4_parse(at, end, address);
}

static bool is_gap(const char *at, const char *end)
{
    return end - at >= 2 && at[0] == ':' && at[1] == ':';
}

/* Takes groups with colons between, up to the end or a "::". Returns their bits, or -1. */
ALWAYS_INLINE int take_groups(const char **from, const char *end, ip_address *groups)
{
    for (int bits = 16;; bits += 16) {
        const char *start = *from, *at = start;
        uint32_t value = 0;

        /* Most groups are full. After a fifth digit, the colon is found missing. */
        if (end - at >= 4 &&
            (hex_digit(at[0]) | hex_digit(at[1]) | hex_digit(at[2]) | hex_digit(at[3])) >= 0) {
            value = (uint32_t)hex_digit(at[0]) << 12 | (uint32_t)hex_digit(at[1]) << 8 |
                    (uint32_t)hex_digit(at[2]) << 4 | (uint32_t)hex_digit(at[3]);
            at += 4;
        } else {
            for (; at < end && hex_digit(*at) >= 0; at++)
                value = value << 4 | (uint32_t)hex_digit(*at);
        }
        if (at < end && *at == '.' && dotted_end_parse(start, end, &value)) {
            *groups = *groups << 32 | value;
            *from = end;
            return bits + 16;
        }
        if (at == start)
            return -1;
        *groups = *groups << 16 | value;
        *from = at;
        if (at == end || is_gap(at, end))
            return bits;
        if (*(*from)++ != ':')
            return -1;
    }
}

NEVER_INLINE bool ipv6_parse(const char *at, const char *end, ip_address *address)
{
    ip_address head = 0, tail = 0;
    int head_bits = is_gap(at, end) ? 0 : take_groups(&at, end, &head);

    if (head_bits == 128 && at == end)
        *address = head;
    if (head_bits < 0 || at == end)
        return head_bits == 128;
    at += 2;

    int tail_bits = at == end ? 0 : take_groups(&at, end, &tail);
    if (tail_bits < 0 || at != end || head_bits + tail_bits >= 128)
        return false;
    *address = (head_bits ? head << (128 - head_bits) : 0) | tail;
    return true;
}

bool address_parse(struct text text, ip_address *address)
{
    uint32_t four;

    if (!text.length || text.length >= INET6_ADDRSTRLEN)
        return false;
    if (!ipv4_parse(text.data, text.data + text.length, &four))
        return ipv6_parse(text.data, text.data + text.length, address);
    *address = IPV4_FIRST | four;
    return true;
}

static bool length_parse(struct text digits, unsigned most, unsigned *length)
{
    *length = 0;
    for (size_t i = 0; i < digits.length; i++) {
        if (digits.data[i] < '0' || digits.data[i] > '9' || *length > most)
            return false;
        *length = *length * 10 + (unsigned)(digits.data[i] - '0');
    }
    return digits.length && *length <= most;
}

int prefix_parse(struct text text, struct prefix *prefix, struct error *err)
{
    struct text rest = text, first = text_trim(text_cut(&rest, '/'));
    ip_address address;

    if (!address_parse(first, &address))
        return fail(err, -EINVAL, "\"%.*s\" is not an IP address or prefix",
                    text.length < 100 ? (int)text.length : 100, text.data);

    unsigned most = memchr(first.data, ':', first.length) ? 128 : 32, length = most;
    if (rest.data && !length_parse(text_trim(rest), most, &length))
        return fail(err, -EINVAL, "the prefix length of %.*s must be a number from 0 to %u",
                    TEXT_ARGS(first), most);
    length += 128 - most;
    *prefix =
        prefix_of(length > IPV4_MAPPED_BITS ? address_without_nat64(address) : address, length);
    return 0;
}

bool address_of_socket(const struct sockaddr *socket, ip_address *address)
{
    if (socket->sa_family == AF_INET)
        *address = IPV4_FIRST | ntohl(((const struct sockaddr_in *)socket)->sin_addr.s_addr);
    else if (socket->sa_family == AF_INET6)
        *address = address_of_bytes(&((const struct sockaddr_in6 *)socket)->sin6_addr);
    else
        return false;
    return true;
}

struct words address_words(ip_address address)
{
    struct words words;
    uint8_t bytes[16];

    address_to_bytes(address, bytes);
    if (!address_is_ipv4(address)) {
        inet_ntop(AF_INET6, bytes, words.text, sizeof words.text);
        return words;
    }

    /* inet_ntop calls sprintf, which takes as long as a decision. */
    char *end = words.text;
    for (size_t i = IPV4_MAPPED_BITS / 8; i < sizeof bytes; i++) {
        end = format_integer(end, bytes[i]);
        *end++ = i + 1 < sizeof bytes ? '.' : '\0';
    }
    return words;
}

struct words prefix_words(struct prefix prefix)
{
    struct words address = address_words(prefix.address);
    unsigned mapped = address_is_ipv4(prefix.address) ? IPV4_MAPPED_BITS : 0;

    if (prefix.length == 128)
        return address;
    return words_printf("%s/%u", address.text, prefix.length - mapped);
}
