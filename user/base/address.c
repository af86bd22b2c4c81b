#include "base/address.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/compiler.h"
#include "base/memory.h"
#include "base/scan.h"

/* Each octet's digits and a dot, as a little-endian word. */
static uint32_t spellings[256];

__attribute__((constructor)) static void spell_octets(void)
{
    for (unsigned octet = 0; octet < COUNT_OF(spellings); octet++) {
        char text[sizeof "255."] = "";

        snprintf(text, sizeof text, "%u.", octet);
        spellings[octet] = load_le32(text);
    }
}

/* Octets, and the only text that they may be written as: each with a dot after it. */
struct octets {
    uint32_t value;
    uint64_t spelling;
    unsigned bits; /* that the spelling takes */
};

/* Adds what `text` starts with, if that is an octet. No branch: its length is as good as random. */
ALWAYS_INLINE void guess_octet(struct octets *octets, uint32_t text)
{
    /* Digits have bit 4, and a dot lacks it. */
    unsigned dot = (unsigned)__builtin_ctz((~text & 0x101000) | 0x10000000);
    /* Each byte of this product has the number that ends at that byte's digit. */
    uint64_t numbers = (text & 0x0f0f0f) * (uint64_t)(100 << 16 | 10 << 8 | 1);
    uint8_t octet = (uint8_t)(numbers << 12 >> dot);

    octets->value = octets->value << 8 | octet;
    octets->spelling |= (uint64_t)spellings[octet] << octets->bits;
    octets->bits += dot + 4;
}

ALWAYS_INLINE struct octets guess_two_octets(uint64_t text)
{
    struct octets octets = {0};

    guess_octet(&octets, (uint32_t)text);
    guess_octet(&octets, (uint32_t)(text >> octets.bits));
    return octets;
}

/* These accept just what inet_pton does. On varied IPv6 addresses that takes 127 ns against 40,
 * which is a third more for a decision; and IPv6 needs the IPv4 parser for its dotted form. */
ALWAYS_INLINE bool ipv4_parse(const char *at, const char *end, uint32_t *address)
{
    size_t length = (size_t)(end - at);

    if (length < strlen("0.0.0.0") || length > strlen("255.255.255.255"))
        return false;

    uint64_t head = length > 7 ? load_le64(at) : load_le32(at) | (uint64_t)load_le32(at + 3) << 24;
    struct octets first = guess_two_octets(head);
    size_t rest = length - first.bits / 8;
    if ((head ^ first.spelling) << (64 - first.bits) || rest > 7)
        return false;

    uint64_t last_seven = length > 7 ? load_le64(end - 8) >> 8 : head;
    uint64_t tail = (last_seven | (uint64_t)'.' << 56) >> 8 * (7 - rest);
    struct octets second = guess_two_octets(tail);
    *address = first.value << 16 | second.value;
    return tail == second.spelling;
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

    if (head_bits == 128 && at == end) {
        *address = head;
        return true;
    }
    if (head_bits < 0 || at == end)
        return false;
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
