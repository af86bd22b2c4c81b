/* The harness and the peers that the XDP program is timed against. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define MAP(name, kind, entries, key_type, value_type, flags)                                      \
    struct {                                                                                       \
        __uint(type, kind);                                                                        \
        __uint(max_entries, entries);                                                              \
        __uint(map_flags, flags);                                                                  \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
    } name SEC(".maps") /* NOLINT(bugprone-macro-parentheses) */

/* ---- The harness: gives each packet one of `sources.mask + 1` sources, then runs the subject. */

struct turn {
    __u64 count;
};

MAP(subject, BPF_MAP_TYPE_PROG_ARRAY, 1, __u32, __u32, 0);
MAP(turns, BPF_MAP_TYPE_PERCPU_ARRAY, 1, __u32, struct turn, 0);

struct {
    __u32 mask, base, spread, at;
} sources;

SEC("xdp.frags")
int harness(struct xdp_md *frame)
{
    __be32 *source = (void *)(long)frame->data + (sources.at & 0xff);
    __u32 zero = 0;
    struct turn *turn = bpf_map_lookup_elem(&turns, &zero);

    if (!turn || (void *)(source + 1) > (void *)(long)frame->data_end)
        return XDP_ABORTED;

    /* At random, as real traffic comes: in a repeating order, the processor would fetch a hash
     * map's elements ahead. */
    __u64 chance = ++turn->count * 0x9e3779b97f4a7c15;
    __u32 pick = ((chance ^ chance >> 32) * 0xd6e8feb86659fd93 >> 32) & sources.mask;
    *source = bpf_htonl(sources.base + pick * sources.spread);
    bpf_tail_call(frame, &subject, 0);
    return XDP_ABORTED;
}

SEC("xdp.frags")
int nothing(struct xdp_md *frame)
{
    return XDP_DROP;
}

/* ---- The usual XDP limiter: 100 a second with a burst of 200, for UDP port 53. */

#define STEP 10000000ULL
#define BURST 200

struct bucket {
    __u64 tokens, last;
};

MAP(buckets, BPF_MAP_TYPE_LRU_HASH, 1000000, __u64, struct bucket, 0);
MAP(verdicts, BPF_MAP_TYPE_PERCPU_ARRAY, XDP_PASS + 1, __u32, __u64, 0);

static __always_inline int counted(__u32 verdict)
{
    __u64 *count = bpf_map_lookup_elem(&verdicts, &verdict);

    if (count)
        ++*count;
    return (int)verdict;
}

static __always_inline __u32 limit(__u64 source)
{
    __u64 now = bpf_ktime_get_ns();
    struct bucket *bucket = bpf_map_lookup_elem(&buckets, &source);

    if (!bucket) {
        struct bucket first = {(BURST - 1) * STEP, now};

        bpf_map_update_elem(&buckets, &source, &first, BPF_ANY);
        return XDP_PASS;
    }

    __u64 tokens = bucket->tokens + (now > bucket->last ? now - bucket->last : 0);
    tokens = tokens < BURST * STEP ? tokens : BURST * STEP;
    bucket->last = now;
    bucket->tokens = tokens < STEP ? tokens : tokens - STEP;
    return tokens < STEP ? XDP_DROP : XDP_PASS;
}

SEC("xdp.frags")
int baseline(struct xdp_md *frame)
{
    void *end = (void *)(long)frame->data_end;
    struct ethhdr *ethernet = (void *)(long)frame->data;
    struct iphdr *ipv4 = (void *)(ethernet + 1);
    struct ipv6hdr *ipv6 = (void *)ipv4;
    struct udphdr *udp;
    __u64 source;

    if ((void *)(ipv4 + 1) > end)
        return counted(XDP_PASS);
    if (ethernet->h_proto == bpf_htons(ETH_P_IP) && ipv4->protocol == IPPROTO_UDP) {
        source = ipv4->saddr;
        udp = (void *)ipv4 + ipv4->ihl * 4;
    } else if (ethernet->h_proto == bpf_htons(ETH_P_IPV6) && (void *)(ipv6 + 1) <= end &&
               ipv6->nexthdr == IPPROTO_UDP) {
        source = *(__u64 *)&ipv6->saddr;
        udp = (void *)(ipv6 + 1);
    } else {
        return counted(XDP_PASS);
    }
    if ((void *)(udp + 1) > end || udp->dest != bpf_htons(53))
        return counted(XDP_PASS);
    return counted(limit(source));
}

/* ---- The usual block list: a longest-prefix trie. */

struct trie_key {
    __u32 length;
    __be32 address;
};

MAP(trie, BPF_MAP_TYPE_LPM_TRIE, 1 << 20, struct trie_key, __u8, BPF_F_NO_PREALLOC);

SEC("xdp.frags")
int plain_trie(struct xdp_md *frame)
{
    struct iphdr *ip = (void *)(long)frame->data + ETH_HLEN;

    if ((void *)(ip + 1) > (void *)(long)frame->data_end)
        return counted(XDP_PASS);

    struct trie_key key = {32, ip->saddr};
    return counted(bpf_map_lookup_elem(&trie, &key) ? XDP_DROP : XDP_PASS);
}
