/* What the XDP program and user space both see. Whatever is pinned has the layout that
 * LAYOUT_VERSION names. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <stddef.h>

#include "hints.h"
#include "terms.h"

enum { LAYOUT_VERSION = 1 };

/* The arrays whose size the policy decides. Each is the one value of a map, whose address the
 * loader writes into the program: a lookup would be a call, and cost the compiler most of its
 * registers. */
enum flat { FLAT_SETS, FLAT_NUMBERS, FLAT_STARTS, FLAT_SIEVE, FLAT_BOUNDARIES, FLAT_TABLE };
enum { MASKED_FLATS = FLAT_BOUNDARIES, POLICY_FLATS = FLAT_TABLE };
/* The verifier lets a program reach this far into one value. */
enum { MOST_FLAT_BYTES = 1 << 29 };

/* The top half of a 64-bit load that the loader completes: with the address of the flat array that
 * the bottom half names, or with those of its features that are in use. */
enum blank { BLANK_FLAT = 0x666c6174, BLANK_FEATURES };

/* In host order. An IPv4 address is the top 32 bits of `high`. */
struct wire_address {
    __u64 high, low;
};

/* ---- Rules ---- */

/* Packets that none of the policy's rules decides are counted in these slots. */
#define BUILTIN_TABLE(X)                                                                           \
    X(SLOT_ALLOW, "allow")                                                                         \
    X(SLOT_DENY, "deny")                                                                           \
    X(SLOT_BANS, "bans")                                                                           \
    X(SLOT_MALFORMED, "malformed")                                                                 \
    X(SLOT_FRAGMENTS, "fragments")                                                                 \
    X(SLOT_EXEMPT, "exempt")                                                                       \
    X(SLOT_UNMATCHED, "unmatched")

/* A slot holds a rule's counters and shared buckets for as long as its name is in the policy.
 * During a reload two whole policies have slots. */
enum builtin_slot {
    BUILTIN_TABLE(AS_ENUMERATOR) BUILTIN_SLOTS,
    SLOTS = BUILTIN_SLOTS + 2 * MAX_RULES
};

/* Turns a debt at the previous rate into the same number of units at this one:
 * (min(debt, most) >> shift_in) * factor >> shift_out. */
struct rescale {
    __u64 most, factor;
};

struct gauge {
    __u64 step;            /* nanoseconds that one unit takes to come back */
    __u64 capacity;        /* the burst, in nanoseconds; 0 if the gauge is not in use */
    __u32 fraction;        /* of a nanosecond more for each unit, in 2^-32 */
    __u8 generation;       /* 0 or WORD_GENERATION; flips when the rate changes */
    __u8 advisory : 1;     /* going over only lowers a packet's grade at `total` */
    __u8 keeps_credit : 1; /* its step is a multiple of four */
    __u8 shift_in, shift_out;
    struct rescale rescale;
};

/* How a level makes a table key of an address. */
struct keying {
    struct wire_address mask;
    __u64 salt; /* a tag: its hash is random, and it names the slot and the level's packet gauge */
};

struct filter_rule {
    __u16 slot;
    __u8 action;
    __u8 drop_verdict;    /* XDP_DROP, or XDP_PASS in a dry run */
    __u8 precise;         /* a burst is too short for the tick clock */
    __u8 takes_fragments; /* decides a later fragment by itself: it needs no port and no bucket */
    __u8 gauges_used;     /* a bit for each */
    __u64 block;          /* nanoseconds */
    struct keying keyings[KEYED_LEVELS][FAMILIES];
    struct gauge gauges[GAUGES];
};

/* Rule numbers past the policy's own. */
enum { RULE_FRAGMENTS = MAX_RULES, RULE_NONE, RULE_NUMBERS };

/* ---- Classifying ---- */

struct rule_set {
    __u64 words[MAX_RULES / 64];
};

/* Multiplying a word that has one bit by this, a de Bruijn sequence, leaves a different number for
 * each bit at the top. */
INLINE __u64 bit_hash(__u64 bit)
{
    return bit * 0x03f79d71b4cb0a89 >> 58;
}

enum listing { LISTED_NOWHERE, LISTED_ALLOW, LISTED_DENY };

/* The addresses from here to the next boundary are alike. */
struct boundary {
    struct wire_address from;
    __u32 set;
    __u32 listing;
};

/* One side's and one family's part of the boundaries. An address's top bits choose two neighbours
 * in `starts`, and its boundary lies between theirs. */
struct directory {
    __u32 first_start;
    __u32 shift;
};

/* What a policy uses. The verifier deletes the code of the rest. */
enum feature {
    FEATURE_GAUGES = (1 << GAUGES) - 1, /* a bit for each gauge that some rule has */
    FEATURE_RAW_IP = 1 << 8,            /* the device has no Ethernet header */
    FEATURE_SOURCES = 1 << 9,           /* allow, deny or a rule's source */
    FEATURE_DESTINATIONS = 1 << 10,     /* a rule's destination */
    FEATURE_SOURCE_PORTS = 1 << 11,
    FEATURE_LENGTHS = 1 << 12,
    FEATURE_INTERFACES = 1 << 13, /* some rule is for other interfaces */
    FEATURE_PREFIXES = 1 << 14,   /* some rule keys sources by other than /32 and /64 */
    FEATURE_PRECISE = 1 << 15,    /* some rule needs the precise clock */
    FEATURE_GIVEN_TIME = 1 << 16, /* replay and tests: the time is `state.given_time` */
    FEATURE_TRIAL = 1 << 17,      /* the policy lapses at `state.trial_ends` */
    FEATURE_STANDBY = 1 << 18,    /* and until then, everything passes */
};

/* Constant for the life of a program. */
struct filter_config {
    __u32 features;
    __u64 mixers[3]; /* secret: two odd factors, then a mask */
    __u64 tick;      /* nanoseconds */
    __u64 tick_offset;
    __u64 lines;
    __u64 nonce;               /* tells this program's datagram notes from another's */
    __u32 drop_verdict;        /* of the built-in slots */
    __u32 masks[MASKED_FLATS]; /* each has so many elements, less one */
    __u32 last_boundary;
    __u8 bit_numbers[64];       /* by `bit_hash` */
    __u32 set_of_unlisted;      /* the rules that accept a source which no list names */
    struct rule_set rules_here; /* those that apply to this program's interface */
    struct directory directories[SIDES][FAMILIES];
    struct filter_rule rules[RULE_FRAGMENTS + 1];
    /* The deciding rule's number if nothing else matters, or else RULE_NUMBERS plus the number of
     * the set of rules that accept the service. */
    __u16 services[SERVICES];
};

/* ---- Pinned ---- */

/* A tag is a zero bit, the top bits of a key's hash, then its rule's slot, then its gauge; 0 is
 * free. */
enum { TAG_GAUGE_BITS = 2, TAG_OWNER_BITS = 12 };

struct table_entry {
    __u64 tag;
    __u64 word; /* see bucket.h */
};

enum { WAYS = 4 };

/* One cache line. */
struct table_line {
    struct table_entry ways[WAYS];
};

struct tally {
    __u64 packets, bytes;
};

/* For each slot and processor. */
struct counters {
    struct tally tallies[REASONS];
    __u64 evictions;        /* entries that this rule's newcomers pushed out */
    __u64 costly_evictions; /* those of them that were over their limit or long-standing */
};

/* The buckets that all of a rule's sources share, alone in a cache line. */
struct shared_buckets {
    __u64 words[GAUGES - KEYED_GAUGES];
} __attribute__((aligned(64)));

/* A key of the bans' trie; the family leads, so that the two never mix. */
struct ban_key {
    __u32 length; /* BAN_FAMILY_BITS more than the prefix's */
    __u8 family;
    __u8 address[16];
    __u8 unused[3];
};
enum { BAN_FAMILY_BITS = 8 };

struct ban_value {
    __u64 ends;   /* on CLOCK_BOOTTIME */
    __u64 length; /* the key's */
};

/* A datagram's fragments come within milliseconds, so few are ever under way. */
enum { DATAGRAM_NOTES = 4096 };
/* 256 kB: with 100,000 bans, about one other source in 200 goes on to the trie. */
enum { BAN_SIEVE_WORDS = 1 << 15 };

/* Two banned sources that were lately found in the trie, the later first. */
struct ban_marks {
    __u64 later, earlier;
};

/* The marks in `filter_state` serve a thousand or two banned sources that all keep sending, and
 * cost no call. Behind them are pages, added as the bans grow, for up to about 250,000. With a hash
 * map's header, a page just fits 4 kB. */
enum { FIXED_BAN_MARKS = 2048, BAN_MARKS_PER_PAGE = 248, MOST_BAN_PAGES = 2048 };

struct ban_page {
    struct ban_marks marks[BAN_MARKS_PER_PAGE];
};

/* One packet and its fate. */
struct sample {
    struct wire_address source;
    __u32 service; /* SERVICES if it is not IP, or too broken to tell */
    __u32 bytes;
    __u32 weight; /* the packets that it stands for */
    __u16 slot;
    __u8 family : 1, reason : 7;
    __u8 action;
};

/* Room for 1,600 samples. */
enum { SAMPLE_RING_BYTES = 1 << 16 };
enum { RAREST_SAMPLING = (1 << 20) - 1 };

struct filter_state {
    __u64 has_bans;
    __u64 bans_version;         /* goes up after a ban is lifted or replaced */
    __u32 ban_pages;            /* how many there are, numbered from 0 */
    __u32 ban_page_mask;        /* chooses among those in use; 0 while none is */
    __u64 trial_ends;           /* on CLOCK_BOOTTIME; 0 once confirmed */
    __u64 boot_time, boot_tick; /* see clocks.h */
    __u64 given_time;
    struct sample last;    /* kept only when the time is given */
    __u32 sample_masks[2]; /* of passed and dropped packets: one in this many, plus one */
    struct shared_buckets shared[SLOTS];
    __u64 datagrams[DATAGRAM_NOTES];
    __u64 ban_sieve[BAN_SIEVE_WORDS];
    struct ban_marks ban_marks[FIXED_BAN_MARKS];
};
