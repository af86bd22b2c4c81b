/* Looking a source up among the bans: a sieve, then those lately found, then the trie. */
#pragma once

#include "bucket.h"
#include "clocks.h"
#include "lists.h"

#include <bpf/bpf_endian.h>

/* What is found stands for a span of about a second, so a flood searches the trie that often. */
enum { SPAN_BITS = 30 };

enum found_ban { BAN_NONE, BAN_ENDS_IN_THIS_SPAN, BAN_OUTLASTS_THIS_SPAN };

/* The trie gives the longest prefix, which may have expired inside a shorter one that has not; so
 * the search goes on outwards. */
VERIFIED_ONCE int search_bans(__u32 family, __u64 high, __u64 low, __u64 now)
{
    struct ban_key key = {.length = BAN_FAMILY_BITS + 128, .family = family};
    __be64 halves[] = {bpf_cpu_to_be64(high), bpf_cpu_to_be64(low)};

    __builtin_memcpy(key.address, halves, sizeof halves);
#pragma nounroll
    for (int i = 0; i <= 128; i++) {
        const struct ban_value *ban = bpf_map_lookup_elem(&bans, &key);

        if (!ban)
            break;
        if (ban->ends > now)
            return ban->ends >> SPAN_BITS > now >> SPAN_BITS ? BAN_OUTLASTS_THIS_SPAN
                                                             : BAN_ENDS_IN_THIS_SPAN;
        key.length = ban->length - 1;
    }
    return BAN_NONE;
}

INLINE bool may_be_banned(__u32 family, struct wire_address source)
{
    return unlikely(READ_ONCE(state.has_bans)) &&
           unlikely(sieve_passes(SIEVE_BANS, family, source.high));
}

INLINE struct ban_marks *paged_marks(__u64 hash)
{
    __u32 mask = READ_ONCE(state.ban_page_mask), number = (hash >> 32) & mask;
    struct ban_page *page = mask ? bpf_map_lookup_elem(&ban_pages, &number) : NULL;

    return page ? &page->marks[opaque((hash >> 48) * BAN_MARKS_PER_PAGE >> 16)] : NULL;
}

INLINE bool has_mark(const struct ban_marks *marks, __u64 mark)
{
    return READ_ONCE(marks->later) == mark || READ_ONCE(marks->earlier) == mark;
}

INLINE void add_mark(struct ban_marks *marks, __u64 mark)
{
    WRITE_ONCE(marks->earlier, READ_ONCE(marks->later));
    WRITE_ONCE(marks->later, mark);
}

/* The version is read before the trie and raised after it has changed, so what a core remembers of
 * a ban that is being lifted is never found again. Cores that race for a place cost each other a
 * search. */
INLINE bool is_banned(__u32 family, struct wire_address source)
{
    if (!may_be_banned(family, source))
        return false;

    __u64 now = uses(FEATURE_GIVEN_TIME) ? state.given_time : boot_clock();
    __u64 hash = mix(mix(source.high, config.mixers) ^ source.low, config.mixers);
    __u64 mark =
        hash ^ (READ_ONCE(state.bans_version) << (64 - SPAN_BITS) | now >> SPAN_BITS) << 1 ^ family;
    struct ban_marks *fixed = &state.ban_marks[opaque((hash >> 48) * FIXED_BAN_MARKS >> 16)];

    if (has_mark(fixed, mark))
        return true;

    struct ban_marks *paged = paged_marks(hash);
    if (paged && has_mark(paged, mark))
        return true;

    int found = search_bans(family, source.high, source.low, now);
    if (found == BAN_OUTLASTS_THIS_SPAN) {
        add_mark(fixed, mark);
        if (paged)
            add_mark(paged, mark);
    }
    return found != BAN_NONE;
}
