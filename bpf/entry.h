/* The table of buckets: its layout, its keys, and which entry gives way to a newcomer. For the BPF
 * program and for user space alike.
 *
 * The table is an array of cache lines: a header that only user space reads, a line for each shared
 * bucket, the lines that keys hash to, and a few for keys that their own line has no room for. */
#pragma once

#include "config.h"

/* What a source has shown of itself. It rises by one for each window in which the source passes a
 * packet while its rule is calm. */
enum source_standing {
    STANDING_NONE,
    STANDING_SEEN,  /* one packet has passed */
    STANDING_KNOWN, /* a second has */
    STANDING_LONG = STANDING_KNOWN + 3,
    STANDING_PROVEN, /* it has answered a challenge */
};

/* The ranks in finer steps, from the first to be dropped to the last. */
enum shed_priority {
    PRIORITY_NEW,
    PRIORITY_RETURNED,
    PRIORITY_RETURNED_TWICE, /* or has passed one packet */
    PRIORITY_KNOWN_HEAVY,
    PRIORITY_KNOWN,
    PRIORITY_TRUSTED_HEAVY,
    PRIORITY_TRUSTED,
    PRIORITY_PROVEN_CONNECTION, /* a forger can use a trusted address, but not this */
};

INLINE enum rank rank_of(enum shed_priority priority)
{
    return priority < PRIORITY_TRUSTED_HEAVY ? RANK_NEW + (priority + 1) / 2 : RANK_TRUSTED;
}

/* A window is about a quarter of a second. */
enum { WINDOW_SHIFT = 28, WINDOWS = 16 };

enum { FLAG_BITS = 13, HASH_SHIFT = 24 };

/* Flags and key share a word, so that a flag is never set on an entry that has changed hands. */
union entry_head {
    __u64 word;
    struct {
        __u64 blocked : 1;  /* `full_at` is when the block ends instead */
        __u64 over : 1;     /* it has refused a packet; a shared level: since it was calm */
        __u64 heavy : 1;    /* see rank.h */
        __u64 standing : 3; /* a shared level: the highest priority that it keeps room for */
        __u64 window : 4;   /* in which `standing` or the weight was last looked at */
        __u64 spare : 3;
        /* The key, which is 0 in a free entry. */
        __u64 level : 1;
        __u64 slot : 10;
        __u64 hash : 64 - HASH_SHIFT;
    };
};

struct table_entry {
    __u64 head;    /* a union entry_head */
    __u64 full_at; /* when the packet meter is full again (GCRA), in nanoseconds since boot */
};

enum { WAYS = 3 };

struct table_line {
    struct table_entry entries[WAYS];
    __u32 bytes_full_at[WAYS]; /* see bucket.h */
    __u8 weights[WAYS];        /* see rank.h */
    bool overflowed;           /* some key of this line went to an overflow line */
};
_Static_assert(sizeof(struct table_line) == 64, "one cache line");

enum {
    HEADER_LINES = 1536,
    SHARED_LEVELS = LEVELS - KEYED_LEVELS,
    FIRST_HASHED_LINE = HEADER_LINES + SLOTS * SHARED_LEVELS,
};

/* A shared bucket is the first way of a line of its own. */
INLINE __u32 shared_line(__u32 slot, enum level level)
{
    return HEADER_LINES + slot * SHARED_LEVELS + level - KEYED_LEVELS;
}

/* The line follows from the key, so a table can be copied into one of another size. With a million
 * entries, 21 bits of the hash are left to tell the keys of a line apart. */
INLINE __u32 home_line(__u64 key, __u32 lines)
{
    return FIRST_HASHED_LINE + ((key >> 32) * lines >> 32);
}

INLINE __u32 overflow_line(__u64 key, __u32 lines, __u32 overflow_lines)
{
    return FIRST_HASHED_LINE + lines + ((key >> HASH_SHIFT & 0xffffff) * overflow_lines >> 24);
}

INLINE union entry_head head_of(const struct table_entry *entry)
{
    return (union entry_head){READ_ONCE(entry->head)};
}

/* Fails if another core has changed the head since it was `seen`. */
INLINE bool swap_head(struct table_entry *entry, union entry_head seen, union entry_head next)
{
    return __sync_val_compare_and_swap(&entry->head, seen.word, next.word) == seen.word;
}

INLINE __u32 window_at(__u64 now)
{
    return (now >> WINDOW_SHIFT) % WINDOWS;
}

/* ---- Keys ---- */

INLINE __u64 mix(__u64 value, const __u64 *hash_key)
{
    value = (value ^ hash_key[2]) * hash_key[0];
    return (value ^ value >> 32) * hash_key[1];
}

/* Unless it is to be `cut` to a prefix, an address meets nothing of the rule before the mixing, so
 * a processor can mix while it is still finding the rule. */
INLINE __u64 table_key(const struct keying *keying, bool cut, struct wire_address address,
                       const __u64 *hash_key)
{
    __u64 bits = address.high;

    if (cut) {
        bits &= keying->mask.high;
        if (unlikely(keying->mask.low))
            bits = mix(bits ^ keying->fold_salt, hash_key) ^ (address.low & keying->mask.low);
    }
    return mix(bits, hash_key) >> HASH_SHIFT << HASH_SHIFT ^ keying->salt;
}

INLINE bool entry_has_key(const struct table_entry *entry, __u64 key)
{
    return (READ_ONCE(entry->head) ^ key) < 1 << FLAG_BITS;
}

INLINE struct table_entry *line_find(struct table_line *line, __u64 key)
{
    if (likely(entry_has_key(&line->entries[0], key)))
        return &line->entries[0];
    if (BRANCH(entry_has_key(&line->entries[1], key)))
        return &line->entries[1];
    return BRANCH(entry_has_key(&line->entries[2], key)) ? &line->entries[2] : NULL;
}

/* ---- Eviction ---- */

/* A source that is silent for an hour gives way, or the table would fill with clients that have
 * gone. */
#define STALE_AFTER (3600 * 1000000000LL)

/* From the first to go to the last. */
enum worth { WORTH_FREE, WORTH_STALE, WORTH_SEEN, WORTH_KNOWN, WORTH_TRUSTED, WORTH_REFUSED };

INLINE enum worth worth_of(union entry_head head, __u64 full_at, __u64 now)
{
    __s64 debt = (__s64)(full_at - now);

    if (!head.word || !full_at)
        return WORTH_FREE;
    if (debt < -STALE_AFTER)
        return WORTH_STALE;
    if (head.over && debt > 0)
        return WORTH_REFUSED;
    if (head.level != LEVEL_SOURCE || head.standing < STANDING_KNOWN)
        return WORTH_SEEN;
    return head.standing < STANDING_LONG ? WORTH_KNOWN : WORTH_TRUSTED;
}

struct victim {
    __u64 way; /* WAYS if the newcomer must go to its overflow line */
    enum worth worth;
};

/* The entry of least worth gives way, and among equals the one that has been idle longest.
 *
 * In its home line, a newcomer takes from another rule only what is stale or, to get a first
 * foothold there, was seen once. Nor does it take a known source of its own rule because other
 * rules fill the line. In an overflow line it always gets an entry, its own rule's first. */
INLINE struct victim line_victim(const struct table_line *line, __u64 key, bool is_home, __u64 now)
{
    enum { WORTH_SHIFT = 61, FOREIGN_SHIFT = 60 };
    __u64 slot = (union entry_head){key}.slot, own = ~0ULL, foreign = ~0ULL;

    for (__u64 way = 0; way < WAYS; way++) {
        union entry_head head = head_of(&line->entries[way]);
        __u64 full_at = READ_ONCE(line->entries[way].full_at);
        __u64 order = (__u64)worth_of(head, full_at, now) << WORTH_SHIFT | (full_at & ~3ULL) | way;

        if (head.slot == slot)
            own = order < own ? order : own;
        else
            foreign = order < foreign ? order : foreign;
    }

    __u64 least = own < (foreign | 1ULL << FOREIGN_SHIFT) ? own : foreign;
    struct victim victim = {least & 3, least >> WORTH_SHIFT};
    if (is_home && foreign != ~0ULL && victim.worth > WORTH_STALE &&
        (victim.worth > WORTH_SEEN || (least == foreign && own != ~0ULL)))
        victim.way = WAYS;
    return victim;
}

/* Gives a way to `head`, with full buckets, unless another core is quicker.
 *
 * The time is cleared before the key changes, so a newcomer never inherits a debt. A cleared entry
 * is worth least, so cores that bring the same newcomer at once all choose it, and share one
 * bucket. */
INLINE bool line_replace(struct table_line *line, __u64 way, union entry_head head)
{
    struct table_entry *entry = &line->entries[way];
    __u64 full_at = READ_ONCE(entry->full_at);
    union entry_head evicted = head_of(entry);

    if (entry_has_key(entry, head.word))
        return false;
    if (evicted.word) {
        if (__sync_val_compare_and_swap(&entry->full_at, full_at, 0) != full_at)
            return false;
        line->bytes_full_at[way] = 0;
        line->weights[way] = 0;
    }
    return swap_head(entry, evicted, head);
}
