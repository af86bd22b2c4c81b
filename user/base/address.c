#include "base/address.h"

#include <arpa/inet.h>
#include <endian.h>

#include "base/buffer.h"
#include "base/compiler.h"

ip_address address_of_bytes(const void *bytes)
{
    uint64_t halves[2];

    memcpy(halves, bytes, sizeof halves);
    return (ip_address)be64toh(halves[0]) << 64 | be64toh(halves[1]);
}

void address_to_bytes(ip_address address, void *bytes)
{
    uint64_t halves[2] = {htobe64((uint64_t)(address >> 64)), htobe64((uint64_t)address)};

    memcpy(bytes, halves, sizeof halves);
}

/* Above 9 if there is none. */
static inline unsigned digit_at(const char *at, const char *end)
{
    return at < end ? (unsigned char)*at - (unsigned)'0' : 10;
}

/* These accept just what inet_pton does. On varied IPv6 addresses that takes 127 ns against 40,
 * which is a third more for a decision; and IPv6 needs the IPv4 parser for its dotted form. */
static inline bool ipv4_parse(const char *at, const char *end, uint32_t *address)
{
    uint32_t octets = 0;

#pragma GCC unroll 4
    for (int part = 0; part < 4; part++) {
        if ((part > 0 && (at == end || *at++ != '.')) || digit_at(at, end) > 9)
            return false;

        unsigned value = digit_at(at++, end);
        if (value > 0 && digit_at(at, end) <= 9) {
            value = value * 10 + digit_at(at++, end);
            if (digit_at(at, end) <= 9 && (value = value * 10 + digit_at(at++, end)) > 255)
                return false;
        }
        octets = octets << 8 | value;
    }
    *address = octets;
    return at == end;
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
        if (at < end && *at == '.' && ipv4_parse(start, end, &value)) {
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
    ip_address six;
    uint32_t four;

    if (!text.length || text.length >= INET6_ADDRSTRLEN)
        return false;
    if (ipv4_parse(text.data, text.data + text.length, &four))
        *address = IPV4_FIRST | four;
    else if (ipv6_parse(text.data, text.data + text.length, &six))
        *address = six;
    else
        return false;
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
