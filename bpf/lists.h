/* Looking an address up: in the policy's lists. */
#pragma once

#include "maps.h"
#include "sieve.h"

/* A binary search of this many steps covers every boundary that a policy can have. */
enum { SEARCH_STEPS = 28 };

enum sieve_of { SIEVE_LISTS, SIEVE_BANS };

INLINE bool sieve_has(enum sieve_of which, enum grain grain, __u64 high)
{
    __u64 hash = network_hash(grain, high);
    __u64 unmarked = which == SIEVE_BANS ? ~state.ban_sieve[sieve_word(hash, BAN_SIEVE_WORDS - 1)]
                                         : ~FLAT_ELEMENT(__u64, FLAT_SIEVE, sieve_word(hash, ~0U));

    return !(unmarked & sieve_bits(hash)) ||
           (grain != GRAIN_IPV6_COARSE && !(unmarked & sieve_bits(host_hash(grain, high, hash))));
}

INLINE bool sieve_passes(enum sieve_of which, __u32 family, __u64 high)
{
    if (family == FAMILY_IPV4)
        return sieve_has(which, GRAIN_IPV4, high);
    return sieve_has(which, GRAIN_IPV6_FINE, high) || sieve_has(which, GRAIN_IPV6_COARSE, high);
}

INLINE const struct boundary *boundary_numbered(__u64 number)
{
    number = opaque(number);
    return likely(number < config.boundary_count)
               ? &FLAT(const struct boundary, FLAT_BOUNDARIES)[opaque(number)]
               : NULL;
}

/* Whether a subtraction borrows, as 0 or 1. */
INLINE __u64 borrows(__u64 from, __u64 taken, __u64 borrowed)
{
    return ((~from & taken) | (~(from ^ taken) & opaque(from - taken - borrowed))) >> 63;
}

/* The number of the last boundary at or before an address. */
INLINE __u64 search_boundaries(enum side side, __u32 family, __u64 high, __u64 low)
{
    const volatile struct directory *directory = &config.directories[side][family];
    __u64 place = directory->first_start + (high >> directory->shift);
    __u64 first = FLAT_ELEMENT(__u32, FLAT_STARTS, place),
          last = FLAT_ELEMENT(__u32, FLAT_STARTS, place + 1);

#pragma nounroll
    for (int i = 0; i < SEARCH_STEPS && first != last; i++) {
        __u64 middle = (first + last + 1) / 2;
        const struct boundary *boundary = boundary_numbered(middle);

        if (!boundary)
            break;

        /* Without a branch, which neither a processor nor the verifier would take lightly. */
        __u64 before =
            opaque(-borrows(high, boundary->from.high, borrows(low, boundary->from.low, 0)));
        first = forget(middle ^ ((middle ^ first) & before));
        last = forget(last ^ ((last ^ (middle - 1)) & before));
    }
    return first;
}

INLINE const struct boundary *find_boundary(enum side side, __u32 family,
                                            struct wire_address address)
{
    return boundary_numbered(search_boundaries(side, family, address.high, address.low));
}

INLINE bool may_be_listed(__u32 family, struct wire_address source)
{
    return uses(FEATURE_SOURCES) && unlikely(sieve_passes(SIEVE_LISTS, family, source.high));
}
