/* A packet that GRO has merged, or that its sender has yet to split, counts as its segments.
 *
 * One that a limit has no room for is cut down to its first segment. Passing it whole would break
 * the bound, and dropping it whole would stall a sender whose every packet exceeds the burst. */
#pragma once

#include "challenge.h"
#include "charge.h"

/* From here on `ip_length` is that of a segment, and `bytes` is that of them all. */
SUBPROGRAM int measure_segments(frame_t *frame, struct packet *packet)
{
    enum { TCP_DATA_OFFSET_AT = 12 };
    __u32 size = frame_segment_size(frame), count = frame_segment_count(frame);
    __u8 words = UDP_HEADER_LENGTH / 4 << 4;

    if (!packet || packet->piece != PIECE_WHOLE)
        return 0;
    if (packet->service < SERVICE_UDP)
        frame_load(frame, packet->transport_at + TCP_DATA_OFFSET_AT, &words, 1);

    __u32 headers = packet->transport_at + (words >> 4) * 4;
    __u32 payload = debt_at(packet->bytes, headers);
    if (payload <= size)
        return 0;
    count = count ?: (payload + size - 1) / size;
    packet->more_segments = count > 0xffff ? 0xffff : count - 1;
    packet->bytes += packet->more_segments * headers;
    packet->ip_length = headers - packet->ip_at + size;
    return 0;
}

/* Unlike `has_room`, this makes no exception for a full bucket. `line` is NULL for a new one. */
SUBPROGRAM int takes_all(const struct context *context, struct table_line *line, __u64 way,
                         __u64 level, const struct cpu_slot *cpu)
{
    const struct filter_rule *rule = context ? rule_numbered(context->rule) : NULL;

    if (!rule || way >= WAYS || !cpu || !(rule->levels >> (level & 7) & 1))
        return true;

    const struct limit *limit =
        level < LEVELS ? &ELEMENT(rule->limits, level) : &auto_limit_of(context)->limit;
    struct amount cost = cost_of(limit, context->packets, bytes_of(context), cpu), debt = {0};

    if (line)
        debt = bucket_debt(bucket_at(line, way), limit, context->now);
    return (!cost.packets || debt.packets + cost.packets <= limit->packets.capacity) &&
           (!has_bytes(limit) || debt.bytes + cost.bytes <= limit->bytes.capacity);
}

/* The narrowest level that has no room for all segments, or REASON_PASSED. */
SUBPROGRAM int find_shortage(const struct context *context, const struct cpu_slot *cpu)
{
    const struct filter_rule *rule = context ? rule_numbered(context->rule) : NULL;

    if (!rule)
        return REASON_PASSED;

    struct position at = table_find(context->key);
    bool is_new = !at.line;
    if (!takes_all(context, at.line, way_of(at), LEVEL_SOURCE, cpu))
        return REASON_PER_SOURCE;
    at = table_find(key_at(rule, LEVEL_NETWORK, &context->packet));
    if (!takes_all(context, at.line, way_of(at), LEVEL_NETWORK, cpu))
        return REASON_PER_NETWORK;
    if (is_new && !takes_all(context, shared_position(rule->slot, LEVEL_NEW_SOURCES).line, 0,
                             LEVEL_NEW_SOURCES, cpu))
        return REASON_NEW_SOURCES;

    struct auto_limit *automatic = auto_limit_in_force(context, rule);
    return takes_all(context, shared_position(rule->slot, LEVEL_TOTAL).line, 0, LEVEL_TOTAL, cpu) &&
                   (!automatic || takes_all(context, &automatic->bucket, 0, LEVEL_AUTO, cpu))
               ? REASON_PASSED
               : REASON_TOTAL;
}

/* Counts all segments but the first as dropped, if a level is short of room, and leaves the first
 * in `context` to be charged like any packet. Returns whether it did. */
SUBPROGRAM int shed_segments(frame_t *frame, struct context *context, struct cpu_slot *cpu)
{
    const struct filter_rule *rule = context ? rule_numbered(context->rule) : NULL;

    if (!rule || !cpu)
        return false;

    __u64 tick = context->now;
    if (rule->precise)
        context->now = precise_clock();

    __u64 reason = opaque(find_shortage(context, cpu));
    context->now = tick;
    if (reason >= REASON_PASSED)
        return false;

    struct packet *packet = &context->packet;
    __u32 first = packet->ip_at + packet->ip_length;
    struct packet rest = *packet;

    rest.more_segments--;
    rest.bytes -= first;
    count(frame, &rest, rule->slot, cpu, reason, rule->refusal);
    packet->more_segments = 0;
    packet->bytes = first;
    context->packets = 1;
    return true;
}

INLINE bool store_word(frame_t *frame, __u32 offset, __be16 word)
{
    return !frame_store(frame, offset, &word, sizeof word);
}

/* Returns false if the frame is only fit to be dropped. A merged packet's checksum is always left
 * to the card, so only its pseudo-header changes. FIN belongs to the last segment. */
SUBPROGRAM int keep_first_segment(frame_t *frame, const struct packet *packet)
{
    struct iphdr ip;

    if (!packet || packet->service >= SERVICE_ICMP ||
        frame_load(frame, packet->ip_at, &ip, sizeof ip))
        return false;

    /* Stores cannot find a packet behind outer headers. IPv6 has its length in the place of `id`.
     */
    __u32 stated =
        packet->is_ipv6 ? sizeof(struct ipv6hdr) + bpf_ntohs(ip.id) : bpf_ntohs(ip.tot_len);
    if (!frame_starts_in_place() && stated != frame_length(frame))
        return false;

    __u32 at = packet->transport_at, end = packet->ip_at + packet->ip_length;
    __be16 before = bpf_htons(frame_length(frame) - at), after = bpf_htons(end - at);
    __be16 length = bpf_htons(packet->ip_length - (packet->is_ipv6 ? sizeof(struct ipv6hdr) : 0));
    __u8 flags = packet->tcp_flags & ~TCP_FIN;

    if (frame_truncate(frame, end))
        return false;
    if (packet->is_ipv6) {
        store_word(frame, packet->ip_at + offsetof(struct ipv6hdr, payload_len), length);
    } else {
        store_word(frame, packet->ip_at + offsetof(struct iphdr, tot_len), length);
        store_word(frame, packet->ip_at + offsetof(struct iphdr, check),
                   finish_checksum((__u16)~ip.check + (__u16)~ip.tot_len + length));
    }
    if (packet->service < SERVICE_UDP)
        return !frame_store(frame, at + TCP_FLAGS_AT, &flags, 1) &&
               !frame_change_pseudo_header(frame, at + offsetof(struct tcphdr, check), before,
                                           after);
    return store_word(frame, at + offsetof(struct udphdr, len), after) &&
           !frame_change_pseudo_header(frame, at + offsetof(struct udphdr, check), before, after);
}
