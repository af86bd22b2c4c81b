/* Asking the kernel whose a TCP or UDP packet is. */
#pragma once

#include "parse.h"

enum direction { INCOMING, OUTGOING };

INLINE bool is_udp(const struct packet *packet)
{
    return packet->service - SERVICE_UDP < NUMBER_RANGE;
}

/* As an incoming packet of the same flow has them. */
INLINE __u32 incoming_ports(const struct packet *packet, enum direction direction)
{
    __u32 ports = packet->transport.ports;

    return direction == INCOMING ? ports : ports << 16 | ports >> 16;
}

/* Likewise. Returns false if the frame is too short. */
INLINE bool load_tuple(frame_t *frame, const struct packet *packet, enum direction direction,
                       struct bpf_sock_tuple *tuple)
{
    __u32 size = packet->is_ipv6 ? 16 : 4, ports = incoming_ports(packet, direction);
    __u32 at = packet->ip_at +
               (packet->is_ipv6 ? offsetof(struct ipv6hdr, saddr) : offsetof(struct iphdr, saddr));

    __builtin_memset(tuple, 0, sizeof *tuple);
    __builtin_memcpy(packet->is_ipv6 ? &tuple->ipv6.sport : &tuple->ipv4.sport, &ports, 4);
    if (direction == INCOMING)
        return packet->is_ipv6 ? !frame_load(frame, at, tuple, 32)
                               : !frame_load(frame, at, tuple, 8);
    return packet->is_ipv6 ? !frame_load(frame, at, tuple->ipv6.daddr, 16) &&
                                 !frame_load(frame, at + size, tuple->ipv6.saddr, 16)
                           : !frame_load(frame, at, &tuple->ipv4.daddr, 4) &&
                                 !frame_load(frame, at + size, &tuple->ipv4.saddr, 4);
}

INLINE __u32 tuple_size(const struct packet *packet, const struct bpf_sock_tuple *tuple)
{
    return packet->is_ipv6 ? sizeof tuple->ipv6 : sizeof tuple->ipv4;
}

/* A connection in any state, or else a listener. `bpf_sk_release` follows. */
INLINE struct bpf_sock *find_tcp_socket(frame_t *frame, const struct packet *packet,
                                        struct bpf_sock_tuple *tuple)
{
    return bpf_skc_lookup_tcp(frame, tuple, tuple_size(packet, tuple), BPF_F_CURRENT_NETNS, 0);
}

INLINE struct bpf_sock *find_udp_socket(frame_t *frame, const struct packet *packet,
                                        struct bpf_sock_tuple *tuple)
{
    return bpf_sk_lookup_udp(frame, tuple, tuple_size(packet, tuple), BPF_F_CURRENT_NETNS, 0);
}

INLINE bool has_udp_socket(frame_t *frame, const struct packet *packet,
                           struct bpf_sock_tuple *tuple)
{
    struct bpf_sock *socket = find_udp_socket(frame, packet, tuple);

    if (!socket)
        return false;
    bpf_sk_release(socket);
    return true;
}

/* Releases it. A handshake that is under way is no connection yet. A UDP socket that is only bound
 * has the state CLOSE. */
INLINE enum socket_match match_of(struct bpf_sock *socket)
{
    const __u32 unconnected = 1 << BPF_TCP_LISTEN | 1 << BPF_TCP_NEW_SYN_RECV |
                              1 << BPF_TCP_SYN_RECV | 1 << BPF_TCP_SYN_SENT | 1 << BPF_TCP_CLOSE;

    if (!socket)
        return SOCKET_NONE;

    bool is_connected = !(unconnected >> (socket->state & 31) & 1);
    bpf_sk_release(socket);
    return is_connected ? SOCKET_CONNECTED : SOCKET_LISTENING;
}

/* Of a TCP or UDP packet. One instruction may not read both kinds of socket, so the barrier keeps
 * the compiler from joining the two. */
INLINE enum socket_match match_socket(frame_t *frame, const struct packet *packet)
{
    struct bpf_sock_tuple tuple;

    if (!load_tuple(frame, packet, INCOMING, &tuple))
        return SOCKET_NONE;
    if (is_udp(packet))
        return verifier_barrier(match_of(find_udp_socket(frame, packet, &tuple)));
    return match_of(find_tcp_socket(frame, packet, &tuple));
}

/* Whether the tuple's local end is a unicast address that the daemon has seen this host have. */
INLINE bool is_to_this_host(const struct packet *packet, const struct bpf_sock_tuple *tuple)
{
    struct local_address address = {{0, 0, bpf_htonl(0xffff), tuple->ipv4.daddr}};

    if (packet->is_ipv6)
        __builtin_memcpy(&address, tuple->ipv6.daddr, sizeof address);

    const struct local_use *use = bpf_map_lookup_elem(&local_addresses, &address);
    return use && !use->is_broadcast;
}
