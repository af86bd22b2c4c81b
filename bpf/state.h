/* What the BPF program keeps besides the table, and user space reads or steers. All of it is
 * pinned, in the layout that LAYOUT_VERSION names. */
#pragma once

#include "fingerprint.h"
#include "live_state.h"

enum { LAYOUT_VERSION = 2 };

/* ---- For each slot and processor ---- */

struct tally {
    __u64 packets, bytes;
};

struct counters {
    struct tally tallies[REASONS];
    __u64 evictions;        /* entries that this rule's newcomers pushed out */
    __u64 costly_evictions; /* those of them that were over their limit or long-standing */
    __u64 challenges;       /* dropped packets that were answered with one */
    __u64 proofs;           /* connections and sources let in on a proof */
    __u64 shed[RANKS];      /* packets that shared levels dropped */
};

struct cpu_slot {
    struct counters counters;
    __u32 leases[UNITS];  /* what is left of those taken from `total` */
    __u32 chance;         /* a random number generator */
    __u32 typical_weight; /* see rank.h */
    /* The source that was refused last under the precise clock; see charge.h. */
    __u64 refused_key, refused_tick;
    __u32 refusals, skips;
};

/* ---- Bans ---- */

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

/* 256 kB: with 100,000 bans, about one other source in 200 goes on to the trie. */
enum { BAN_BLOOM_WORDS = 1 << 15 };

/* Two banned sources that were lately found in the trie. */
struct ban_cache_set {
    __u64 later, earlier;
};

/* The cache in `filter_state` serves a thousand or two banned sources that all keep sending, and
 * costs no call. Behind it are pages, added as the bans grow, for up to about 250,000. With a hash
 * map's header, a page just fits 4 kB. */
enum { FIXED_BAN_SETS = 2048, BAN_SETS_PER_PAGE = 248, MOST_BAN_PAGES = 2048 };

struct ban_page {
    struct ban_cache_set sets[BAN_SETS_PER_PAGE];
};

/* ---- Samples ---- */

/* Enough for the usual headers and the start of the payload. */
enum { SAMPLE_BYTES = 128 };

/* What a TCP or UDP packet finds on this host. One that is only passing through finds nothing. */
enum socket_match { SOCKET_NONE, SOCKET_LISTENING, SOCKET_CONNECTED };

/* One packet and its fate. */
struct sample {
    struct wire_address source;
    __u64 time;    /* on CLOCK_MONOTONIC */
    __u32 service; /* SERVICES if it is not IP, or too broken to tell */
    __u32 bytes;
    __u32 weight; /* the packets that it stands for */
    __u16 slot;
    __u8 family : 1, reason : 7;
    __u8 verdict;                         /* one that is challenged is a drop */
    __u16 ip_length, ip_at, transport_at; /* as in `struct packet` */
    __u8 is_raw_ip : 1, is_ipv6 : 1, is_fragment : 1, socket : 2;
    __u8 captured; /* the bytes in `frame` */
    __u8 frame[SAMPLE_BYTES];
};

/* Room for 2,800 samples. */
enum { SAMPLE_RING_BYTES = 1 << 19 };
enum { RAREST_SAMPLING = (1 << 20) - 1 };

/* ---- Captures: samples of every packet, in a ring of their own ---- */

enum { CAPTURE_RING_BYTES = 1 << 20 };
#define ANY_SLOT 0xffffffffU

struct capture_state {
    __u64 ends;   /* on CLOCK_MONOTONIC; its reader keeps moving it on */
    __u64 missed; /* packets that found the ring full */
    __u32 slot;
};

/* ---- Fragments; see fragments.h ---- */

struct fragment_entry {
    __u32 fingerprint;
    __u32 room;    /* the bytes that may still follow the first fragment */
    __u32 carried; /* by the later fragments so far */
    __u16 rule;    /* the first fragment's, or RULE_FRAGMENTS until that has come */
    __u16 strays;  /* what those before it took from the allowance */
};

struct dropped_datagram {
    __u32 fingerprint;
    __u16 rule, reason;
};

/* A datagram's fragments come within milliseconds, so few are ever under way. */
enum { DATAGRAMS = 4096 };

/* ---- Shedding and challenges ---- */

/* The limit that `total: auto` has put on a port whose server is behind. */
struct auto_limit {
    struct table_line bucket;
    __u64 last_refusal;
    __u64 until; /* it lapses then, unless the daemon renews it */
    __u32 service;
    __u16 slot, symptom; /* for `status` */
    struct limit limit;
} __attribute__((aligned(64)));

enum { AUTO_LIMITS = 256 };

/* Neighbouring ports have one each, and so have a port's TCP and UDP. */
INLINE __u32 auto_limit_index(__u32 service)
{
    return (service + (service >> 11)) % AUTO_LIMITS;
}

/* For the networks that hash to one place; see proofs.h. */
struct network_state {
    __u64 replies, wrong_answers; /* buckets */
    __u64 disowned_until;
};

/* A newcomer is remembered until another takes its place: for six seconds on average in a flood of
 * 40,000 a second. */
enum { RETRY_CELLS = 1 << 18 };
enum { PROOF_CELLS = 1 << 15, NETWORK_STATES = 1 << 12, SHARE_BUCKETS = 1 << 12 };

/* The host's own and its broadcast addresses, in network order and with IPv4 mapped. */
struct local_address {
    __u32 words[4];
};
struct local_use {
    bool is_broadcast;
    __u8 round; /* of the update that last saw it */
};
enum { MOST_LOCAL_ADDRESSES = 1 << 13 };

/* ---- Attacks; see attack.h ---- */

/* What comes to the shared levels that hash to one place, as two buckets. */
struct attack_loads {
    __u64 fitting, rest;
};

enum { MOST_FINGERPRINTS = 4, ATTACK_LOADS = 1 << 10 };

struct attack_state {
    __u64 until; /* the fingerprints lapse then, unless the daemon renews them */
    __u32 count, has_payload;
    struct fingerprint fingerprints[MOST_FINGERPRINTS];
    struct attack_loads loads[ATTACK_LOADS] __attribute__((aligned(64)));
};

struct filter_state {
    __u32 has_bans;
    __u32 live_until;           /* 0 if there is no live rule; see live_state.h */
    __u64 bans_version;         /* goes up after a ban is lifted or replaced */
    __u32 ban_pages;            /* how many there are, numbered from 0 */
    __u32 ban_page_mask;        /* chooses among those in use; 0 while none is */
    __u64 trial_ends;           /* on CLOCK_BOOTTIME; 0 once confirmed */
    __u64 boot_time, boot_tick; /* see clocks.h */
    __u64 given_time;
    __u32 sample_masks[2];  /* of passed and dropped packets: one in this many, plus one */
    __u32 capture_masks[2]; /* of the same two: all ones while they are being captured */
    __u64 last_challenge[CHALLENGE_KINDS];
    struct capture_state capture;
    struct sample last; /* kept only when the time is given */
    struct auto_limit auto_limits[AUTO_LIMITS];
    struct attack_state attack;
    __u64 shares[SHARE_BUCKETS];
    struct network_state networks[NETWORK_STATES];
    __u64 proofs[PROOF_CELLS];
    __u16 retries[RETRY_CELLS];
    struct fragment_entry datagrams[DATAGRAMS];
    struct dropped_datagram dropped_datagrams[DATAGRAMS];
    __u64 ban_bloom[BAN_BLOOM_WORDS];
    struct ban_cache_set ban_cache[FIXED_BAN_SETS];
};
