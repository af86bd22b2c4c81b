/* The time. A helper call costs more than all the rest of the program, and reading the kernel's
 * tick needs none. */
#pragma once

#include "maps.h"

/* On the timeline of CLOCK_MONOTONIC. */
INLINE __u64 rule_clock(const struct filter_rule *rule)
{
    if (uses(FEATURE_GIVEN_TIME | FEATURE_PRECISE)) {
        if (uses(FEATURE_GIVEN_TIME))
            return READ_ONCE(state.given_time);
        if (rule->precise)
            return bpf_ktime_get_ns();
    }
    return bpf_jiffies64() * config.tick - config.tick_offset;
}

/* CLOCK_BOOTTIME, asked for once in a tick. So a ban or a trial can outlast its end by a tick, or
 * by two if cores race here. */
INLINE __u64 boot_clock(void)
{
    __u64 tick = bpf_jiffies64();

    if (unlikely(READ_ONCE(state.boot_tick) != tick)) {
        WRITE_ONCE(state.boot_time, bpf_ktime_get_boot_ns());
        WRITE_ONCE(state.boot_tick, tick);
    }
    return READ_ONCE(state.boot_time);
}
