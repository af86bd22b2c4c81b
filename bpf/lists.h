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
    return &FLAT(const struct boundary, FLAT_BOUNDARIES)[at_most(number, config.last_boundary)];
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

        if (high < boundary->from.high || (high == boundary->from.high && low < boundary->from.low))
            last = middle - 1;
        else
            first = middle;
        first = forget(first);
        last = forget(last);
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
