/* The program's maps and constants. User space sets the sizes that are 1 here. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "abi.h"

/* A function that the verifier checks once, on its own, and not on each path that reaches it. */
#define VERIFIED_ONCE __attribute__((noinline))

#define ARRAY_MAP(name, element)                                                                   \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_ARRAY);                                                          \
        __uint(map_flags, BPF_F_MMAPABLE);                                                         \
        __uint(max_entries, 1);                                                                    \
        __type(key, __u32);                                                                        \
        __type(value, element);                                                                    \
    } name SEC(".maps") /* NOLINT(bugprone-macro-parentheses) */

/* NOLINTBEGIN(misc-definitions-in-headers) */

/* These belong to one policy. */
const volatile struct filter_config config;
ARRAY_MAP(rule_sets, struct rule_set);
ARRAY_MAP(numbers, struct number_group);
ARRAY_MAP(boundaries, struct boundary);
ARRAY_MAP(boundary_index, __u64);
ARRAY_MAP(list_sieve, __u64);

/* These are pinned, and pass from one program to the next. */
struct filter_state state;
ARRAY_MAP(table, struct table_line);

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, SLOTS);
    __type(key, __u32);
    __type(value, struct counters);
} counters SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LPM_TRIE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 1);
    __type(key, struct ban_key);
    __type(value, struct ban_value);
} bans SEC(".maps");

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

INLINE bool uses(__u32 features)
{
    return unlikely(config.features & features);
}

INLINE void *element(void *map, __u32 index)
{
    return bpf_map_lookup_elem(map, &index);
}
