/* A Bloom filter over networks, in front of the lists and of the bans: most sources are on neither,
 * and learn so from one word. Used by the XDP program and by user space alike.
 *
 * An IPv4 entry marks each /24 that it touches. An IPv6 entry marks its /48s or, if it has too many
 * of them, its /24s. */
#pragma once

#include "abi.h"

enum grain {
    GRAIN_IPV4,
    GRAIN_IPV6_FINE,
    GRAIN_IPV6_COARSE
};

/* Of an address's high half. */
INLINE __u32 grain_shift(enum grain grain)
{
    return grain == GRAIN_IPV6_FINE ? 64 - 48 : 64 - 24;
}

/* It needs no secret: a source that gets through by chance or design only costs a search. */
INLINE __u64 sieve_hash(enum grain grain, __u64 network)
{
    __u64 hash = (network << 2 | grain) * 0x9e3779b97f4a7c15;

    return (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
}

INLINE __u32 sieve_word(__u64 hash, __u32 mask)
{
    return (hash >> 24) & mask;
}

INLINE __u64 sieve_bits(__u64 hash)
{
    return 1ULL << (hash >> 58) | 1ULL << (hash >> 52 & 63) | 1ULL << (hash >> 46 & 63);
}
