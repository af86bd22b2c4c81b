/* The program's maps and constants. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "abi.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "`forget` and `ipv4_address` rely on it");

/* A function that the verifier checks once, on its own, and not on each path that reaches it. */
#define VERIFIED_ONCE __attribute__((noinline))

/* NOLINTBEGIN(misc-definitions-in-headers) */

/* This belongs to one policy. */
const volatile struct filter_config config;

/* These are pinned, and pass from one program to the next. */
struct filter_state state;

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, SLOTS);
    __type(key, __u32);
    __type(value, struct counters);
} counters SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LPM_TRIE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 1); /* user space makes it, with room for all */
    __type(key, struct ban_key);
    __type(value, struct ban_value);
} bans SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, MOST_BAN_PAGES);
    __type(key, __u32);
    __type(value, struct ban_page);
} ban_pages SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, SAMPLE_RING_BYTES);
} samples SEC(".maps");

/* The program that takes over when a trial lapses. */
struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} fallback SEC(".maps");

/* NOLINTEND(misc-definitions-in-headers) */

/* Hides a value's history from the verifier, which follows paths apart for as long as it knows
 * different things on them. The instruction does nothing. */
INLINE __u64 forget(__u64 value)
{
    asm volatile("%0 = le64 %0" : "+r"(value));
    return value;
}

/* Bounds an index for the verifier. Written in C, the comparison may be made on a copy, from which
 * Linux 6.1 learns nothing about the one that is used. */
INLINE __u64 at_most(__u64 value, __u64 most)
{
    asm volatile("if %0 <= %1 goto +1\n%0 = %1" : "+&r"(value) : "r"(most));
    return value;
}

INLINE struct counters *counters_of(__u32 slot)
{
    return bpf_map_lookup_elem(&counters, &slot);
}

/* A blank in the program, for the loader to fill in. It cannot be in a function that is
 * VERIFIED_ONCE, whose instructions libbpf keeps to itself. */
#define BLANK(type, kind, number)                                                                  \
    ({                                                                                             \
        type blank_;                                                                               \
        asm volatile("%0 = %1 ll" : "=r"(blank_) : "i"((__u64)(kind) << 32 | (number)));           \
        blank_;                                                                                    \
    })

#define USED(features) BLANK(__u64, BLANK_FEATURES, features)
#define uses(features) unlikely(USED(features))
#define FLAT(type, which) ((type *)BLANK(void *, BLANK_FLAT, which))

/* The mask is for the verifier, and changes no index. */
#define FLAT_ELEMENT(type, which, index)                                                           \
    FLAT(const type, which)[opaque(opaque(index) & config.masks[which])]
