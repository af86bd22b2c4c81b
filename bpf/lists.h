/* Looking an address up: in the policy's lists, and among the bans. */
#pragma once

#include "bucket.h"
#include "maps.h"
#include "sieve.h"

#include <bpf/bpf_endian.h>

/* A binary search of this many steps covers every boundary that a policy can have. */
enum { SEARCH_STEPS = 28 };

enum sieve { SIEVE_LISTS, SIEVE_BANS };

INLINE bool sieve_has(enum sieve sieve, enum grain grain, __u64 high)
{
    __u64 hash = network_hash(grain, high);
    const __u64 *word = sieve == SIEVE_BANS
                            ? &state.ban_sieve[sieve_word(hash, BAN_SIEVE_WORDS - 1)]
                            : element(&list_sieve, sieve_word(hash, config.sieve_mask));
    __u64 unmarked = word ? ~*word : 0;

    return !(unmarked & sieve_bits(hash)) ||
           (grain != GRAIN_IPV6_COARSE && !(unmarked & sieve_bits(host_hash(grain, high, hash))));
}

INLINE bool sieve_passes(enum sieve sieve, __u32 family, __u64 high)
{
    if (family == FAMILY_IPV4)
        return sieve_has(sieve, GRAIN_IPV4, high);
    return sieve_has(sieve, GRAIN_IPV6_FINE, high) || sieve_has(sieve, GRAIN_IPV6_COARSE, high);
}

/* The number of the last boundary at or before an address. */
VERIFIED_ONCE __u32 search_boundaries(__u32 side, __u32 family, __u64 high, __u64 low)
{
    const volatile struct directory *directory =
        &config.directories[opaque(side) & 1][opaque(family) & 1];
    __u32 place = directory->first_index + (high >> directory->shift);
    const __u64 *from = element(&boundary_index, place), *to = element(&boundary_index, place + 1);

    if (!from || !to)
        return 0;

    __u64 first = *from, last = *to;
#pragma nounroll
    for (int i = 0; i < SEARCH_STEPS && first != last; i++) {
        __u64 middle = (first + last + 1) / 2;
        const struct boundary *boundary = element(&boundaries, middle);

        if (!boundary)
            break;
        if (boundary->from.high < high ||
            (boundary->from.high == high && boundary->from.low <= low))
            first = middle;
        else
            last = middle - 1;
    }
    return first;
}

INLINE const struct boundary *find_boundary(enum side side, __u32 family,
                                            struct wire_address address)
{
    return element(&boundaries, search_boundaries(side, family, address.high, address.low));
}

/* The trie gives the longest prefix, which may have expired inside a shorter one that has not; so
 * the search goes on outwards. */
VERIFIED_ONCE int search_bans(__u32 family, __u64 high, __u64 low)
{
    struct ban_key key = {.length = BAN_FAMILY_BITS + 128, .family = family};
    __be64 halves[] = {bpf_cpu_to_be64(high), bpf_cpu_to_be64(low)};

    __builtin_memcpy(key.address, halves, sizeof halves);
#pragma nounroll
    for (int i = 0; i <= 128; i++) {
        const struct ban_value *ban = bpf_map_lookup_elem(&bans, &key);

        if (!ban)
            break;
        if (ban->ends > (uses(FEATURE_GIVEN_TIME) ? state.given_time : bpf_ktime_get_boot_ns()))
            return true;
        key.length = ban->length - 1;
    }
    return false;
}

INLINE bool may_be_listed(__u32 family, struct wire_address source)
{
    return uses(FEATURE_SOURCES) && unlikely(sieve_passes(SIEVE_LISTS, family, source.high));
}

INLINE bool may_be_banned(__u32 family, struct wire_address source)
{
    return unlikely(READ_ONCE(state.has_bans)) &&
           unlikely(sieve_passes(SIEVE_BANS, family, source.high));
}
