/* The program's maps and constants. User space makes each map, with the size that it needs. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "state.h"
#include "verifier.h"

#define MAP(name, kind, flags, key_type, value_type)                                               \
    struct {                                                                                       \
        __uint(type, kind);                                                                        \
        __uint(map_flags, flags);                                                                  \
        __uint(max_entries, 1);                                                                    \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
    } name SEC(".maps") /* NOLINT(bugprone-macro-parentheses) */

#define ARRAY(name, value_type) MAP(name, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, __u32, value_type)

#define RING(name, bytes)                                                                          \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_RINGBUF);                                                        \
        __uint(max_entries, bytes);                                                                \
    } name SEC(".maps") /* NOLINT(bugprone-macro-parentheses) */

/* NOLINTBEGIN(misc-definitions-in-headers) */

/* These belong to one policy. Were `config` const, the compiler would take it for all zeros. */
struct filter_config config SEC(".rodata");
ARRAY(rule_sets, struct rule_set);
ARRAY(number_pages, struct number_page);
ARRAY(boundaries, struct boundary);
ARRAY(boundary_ranges, struct boundary_range);
ARRAY(list_bloom, __u64);
MAP(local_addresses, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, struct local_address, struct local_use);
/* The program that takes over when a trial lapses. */
MAP(fallback, BPF_MAP_TYPE_PROG_ARRAY, 0, __u32, __u32);

/* These are pinned, and pass from one program to the next. */
struct filter_state state;
ARRAY(buckets, struct table_line);
MAP(cpu_slots, BPF_MAP_TYPE_PERCPU_ARRAY, 0, __u32, struct cpu_slot);
MAP(bans, BPF_MAP_TYPE_LPM_TRIE, BPF_F_NO_PREALLOC, struct ban_key, struct ban_value);
MAP(ban_pages, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, __u32, struct ban_page);
RING(samples, SAMPLE_RING_BYTES);
RING(captured, CAPTURE_RING_BYTES);
ARRAY(live_rules, struct live_rules);
MAP(live_slots, BPF_MAP_TYPE_PERCPU_ARRAY, 0, __u32, struct cpu_slot);

/* NOLINTEND(misc-definitions-in-headers) */

/* The verifier deletes the code of a feature that the policy does not use. */
#define USES(feature) BRANCH(config.uses.feature)

#define POLICY_HAS_BYTES USES(bytes)
#include "bucket.h"

/* The kernel turns this call into a few instructions; for a per-processor array, since 6.10. */
INLINE void *lookup(void *array, __u32 index)
{
    return bpf_map_lookup_elem(array, &index);
}

INLINE __u64 hash_word(__u64 value)
{
    return mix(value, config.hash_key);
}

/* NULL for RULE_NONE. */
INLINE const struct filter_rule *rule_numbered(__u64 number)
{
    number = opaque(number);
    if (unlikely(number > RULE_FRAGMENTS))
        return NULL;

    const struct filter_rule *rule = &config.rules[number];
    asm volatile("" : "+r"(rule));
    __builtin_assume(rule);
    return rule;
}
