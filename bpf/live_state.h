/* Live rules as user space writes them into a pinned map, which every program reads. Each rule and
 * each `not` within one is a term, and has a bit. A `not` has a lower bit than its parent.
 *
 * User space writes only terms that are not `active`. A packet that read that word just before a
 * term was taken out may meet the term half rewritten, and then finds that its rule has ended. */
#pragma once

#include "entry.h"

enum { LIVE_TERMS = 32, LIVE_PAYLOADS = 4, LIVE_INTERFACES = 64 };
enum { LIVE_RANGE_BITS = 7, LIVE_RANGES = 1 << LIVE_RANGE_BITS };
/* Three levels in two units, as a power of two. */
enum { LIVE_METERS = 8 };
/* For 49,152 sources and networks. */
enum { LIVE_LINES = 1 << 14 };
enum { LIVE_NAME_SIZE = 72, LIVE_TEXT_SIZE = 4096 };

/* A live rule's slot is this plus its term's number. Only samples and counters know these. */
enum { FIRST_LIVE_SLOT = SLOTS, ALL_SLOTS = FIRST_LIVE_SLOT + LIVE_TERMS };

/* `state.live_until` counts CLOCK_BOOTTIME in units of about a second. */
enum { LIVE_UNTIL_SHIFT = 30 };

/* All 128 bits, with IPv4 mapped. */
struct live_range {
    struct wire_address first, last;
};

/* One level in one unit. */
struct live_meter {
    struct meter meter; /* in nanoseconds */
    struct keying keyings[FAMILIES];
    __u64 full_at;    /* of `total`; the other levels have entries */
    __u64 refused_at; /* to the millisecond */
    __u8 level, unit;
};

struct live_term {
    __u32 parent; /* of a `not`: the bit that it clears */
    __u8 payload_count, range_counts[SIDES];
    bool has_ranges[SIDES];
    struct payload_test payloads[LIVE_PAYLOADS];
    struct live_range ranges[SIDES][LIVE_RANGES]; /* sorted */

    /* Of a rule. */
    __u64 ends; /* on CLOCK_BOOTTIME */
    __u8 refusal;
    __u8 meter_count; /* 0: it drops all */
    struct live_meter meters[LIVE_METERS];
    __u32 terms; /* from here on, only for user space */
    __u64 added;
    char name[LIVE_NAME_SIZE], text[LIVE_TEXT_SIZE];
};

struct live_rules {
    __u32 active;
    __u32 with_number[NUMBER_FIELDS], with_interface; /* the terms that test these */
    struct {
        __u32 index, terms;
    } interfaces[LIVE_INTERFACES];
    /* For each value, the terms that accept it. The numbers are laid out by `first_number`. */
    __u32 services[SERVICES];
    __u32 numbers[(NUMBER_FIELDS - FIELD_TTL) * BYTE_RANGE + FIELD_TTL * NUMBER_RANGE];
    struct live_term terms[LIVE_TERMS];
    struct table_line lines[LIVE_LINES] __attribute__((aligned(64)));
};

INLINE struct table_line *live_line(struct live_rules *live, __u64 key)
{
    return &live->lines[opaque(key >> 32) % LIVE_LINES];
}
