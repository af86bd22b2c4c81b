/* Reads the kernel's tick count beside its clock, so that the two can share one timeline. User
 * space has no call for the count. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

__u64 ticks, time_of_tick;

SEC("xdp")
int read_clocks(struct xdp_md *frame)
{
    ticks = bpf_jiffies64();
    time_of_tick = bpf_ktime_get_coarse_ns();
    return XDP_PASS;
}
