/* IP addresses and prefixes of both families. */
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/text.h"

/* An IPv6 address as a number. IPv4 is always held mapped, as ::ffff:a.b.c.d. */
typedef unsigned __int128 ip_address;

#define IPV4_FIRST ((ip_address)0xffff << 32)
#define IPV4_LAST (IPV4_FIRST | UINT32_MAX)
enum { IPV4_MAPPED_BITS = 96 };

struct prefix {
    ip_address address; /* host bits are zero */
    unsigned length;    /* out of 128, so an IPv4 /24 has 120 */
};

static inline bool address_is_ipv4(ip_address address)
{
    return address >> 32 == 0xffff;
}

/* 64:ff9b::/96, in which a NAT64 gateway or SIIT translator writes its IPv4 clients (RFC 6052). */
#define NAT64_FIRST ((ip_address)0x0064ff9b << 96)

/* The IPv4 address of a translated client; any other address as it is. */
static inline ip_address address_without_nat64(ip_address address)
{
    return address >> 32 == NAT64_FIRST >> 32 ? IPV4_FIRST | (uint32_t)address : address;
}

static inline ip_address prefix_mask(unsigned length)
{
    return length ? ~(ip_address)0 << (128 - length) : 0;
}

static inline struct prefix prefix_of(ip_address address, unsigned length)
{
    return (struct prefix){address & prefix_mask(length), length};
}

static inline ip_address prefix_last(struct prefix prefix)
{
    return prefix.address | ~prefix_mask(prefix.length);
}

/* An IPv6 prefix, even ::/0, holds no IPv4 address. */
static inline bool prefix_contains(struct prefix prefix, ip_address address)
{
    return (address & prefix_mask(prefix.length)) == prefix.address &&
           address_is_ipv4(address) == address_is_ipv4(prefix.address);
}

/* A bare address of either family, and nothing else. */
bool address_parse(struct text text, ip_address *address);

/* ADDRESS or ADDRESS/LENGTH. Host bits may be set, and are cleared. A part of NAT64's prefix is
 * the IPv4 prefix that it stands for. The whole, which lists of bogons have, is not all of IPv4. */
int prefix_parse(struct text text, struct prefix *prefix, struct error *err);

/* False for a family other than AF_INET and AF_INET6. */
bool address_of_socket(const struct sockaddr *socket, ip_address *address);

/* To and from sixteen bytes in network order. */
static inline ip_address address_of_bytes(const void *bytes)
{
    uint64_t halves[2];

    memcpy(halves, bytes, sizeof halves);
    return (ip_address)be64toh(halves[0]) << 64 | be64toh(halves[1]);
}

static inline void address_to_bytes(ip_address address, void *bytes)
{
    uint64_t halves[2] = {htobe64((uint64_t)(address >> 64)), htobe64((uint64_t)address)};

    memcpy(bytes, halves, sizeof halves);
}

struct words address_words(ip_address address);
/* Without a length if it is one address. */
struct words prefix_words(struct prefix prefix);
