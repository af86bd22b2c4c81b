/* Made-up real traffic and floods, each a stream's function. */
#pragma once

#include "support/simulation.h"

enum { GAME = 27015, WEB = 443, DNS = 53 };

#define PACKETS_OF(name) static inline void name(struct made_packet *packet)
#define RANDOM(salt, range) drawn(packet->number, (salt), (range))

static inline void fill_at_random(struct made_packet *packet)
{
    for (unsigned i = 0; i < LEADING_BYTES; i++)
        packet->payload[i] = RANDOM(100 + i, 256);
}

/* Its system and its distance follow from its number. */
static inline void come_from(struct made_packet *packet, const char *block, uint32_t client)
{
    packet->shape.from = block;
    packet->shape.offset = client;
    packet->shape.hop_limit = (drawn(client, 1, 3) ? 64 : 128) - 5 - drawn(client, 2, 18);
    packet->shape.source_port = 1024 + drawn(client, 3, 64000);
}

/* ---- Real traffic ---- */

static inline void play(struct made_packet *packet, const char *block, uint32_t player, bool joins)
{
    come_from(packet, block, player);
    packet->shape.port = GAME;
    packet->shape.payload = joins ? 25 : 40 + RANDOM(4, 120);
    fill_at_random(packet);
    memcpy(packet->payload, joins ? "\xff\xff\xff\xffTSource Engine" : "GAME", joins ? 18 : 4);
}

PACKETS_OF(players)
{
    play(packet, "100.64.0.0", RANDOM(5, 60), RANDOM(6, 200) == 0);
}

/* A thousand join each second, on top of a thousand at the start. */
PACKETS_OF(rush_of_players)
{
    uint32_t count = 1000 + (uint32_t)(packet->time / MILLISECOND), player = RANDOM(5, count);

    play(packet, "100.65.0.0", player, packet->time < SECOND / 10 || player + 30 > count);
}

/* At 20,000 a second, each sends once a second. */
PACKETS_OF(slow_players)
{
    play(packet, "100.66.0.0", packet->number % 20000, false);
}

static inline void ask(struct made_packet *packet, const char *block, uint32_t resolver)
{
    come_from(packet, block, resolver);
    packet->shape.source_port = 1024 + RANDOM(3, 64000);
    packet->shape.port = DNS;
    packet->shape.payload = 30 + RANDOM(4, 30);
    fill_at_random(packet);
    memcpy(packet->payload + 2, "\0\0\0\1\0\0\0\0\0\1", 10);
}

/* A few large resolvers send most. */
PACKETS_OF(resolvers)
{
    ask(packet, "100.67.0.0", RANDOM(5, 1 + RANDOM(6, 1 + RANDOM(7, 5000))));
}

/* Eight segments each, while a hundred other connections are under way. */
static inline void browse(struct made_packet *packet, const char *block)
{
    enum { AT_ONCE = 100, SEGMENTS = 8 };
    uint32_t step = packet->number / AT_ONCE % SEGMENTS;
    uint32_t client = packet->number / AT_ONCE / SEGMENTS * AT_ONCE + packet->number % AT_ONCE;
    struct shape *shape = &packet->shape;

    come_from(packet, block, client);
    shape->protocol = IPPROTO_TCP;
    shape->port = WEB;
    shape->tcp_flags = step ? TCP_ACK : TCP_SYN;
    shape->window = step ? 502 : shape->hop_limit > 64 ? 64240 : 65535;
    shape->payload = !step ? (shape->hop_limit > 64 ? 12 : 20) : step == 2 ? 517 : 12;
    shape->sequence = drawn(client, 8, UINT32_MAX) + (step > 0) + (step > 2) * 517;
    shape->acknowledgement = step ? drawn(client, 9, UINT32_MAX) + (step > 2) * step * 2896 : 0;
    packet->socket = step > 1 ? SOCKET_CONNECTED : SOCKET_LISTENING;
}

PACKETS_OF(visitors)
{
    browse(packet, "100.68.0.0");
}

PACKETS_OF(rush_of_visitors)
{
    browse(packet, "101.0.0.0");
}

/* The host has no socket for a container's connections. */
PACKETS_OF(rush_to_a_container)
{
    browse(packet, "102.0.0.0");
    packet->shape.port = 8443;
    packet->socket = SOCKET_NONE;
}

PACKETS_OF(forwarded_download)
{
    come_from(packet, "103.0.0.0", RANDOM(5, 4));
    packet->shape.protocol = IPPROTO_TCP;
    packet->shape.port = packet->shape.source_port;
    packet->shape.source_port = WEB;
    packet->shape.payload = 1448;
    packet->shape.sequence = (uint32_t)(packet->number / 4 * 1448);
    packet->socket = SOCKET_NONE;
}

PACKETS_OF(download)
{
    forwarded_download(packet);
    packet->socket = SOCKET_CONNECTED;
}

PACKETS_OF(tunnel)
{
    come_from(packet, "104.0.0.0", 1);
    packet->shape.port = 51820;
    packet->shape.payload = 1424;
    memcpy(packet->payload + 8, &packet->number, sizeof packet->number);
}

/* ---- Floods ---- */

/* Each from a new address, and otherwise like a player's. */
PACKETS_OF(forged_players)
{
    play(packet, "16.0.0.0", RANDOM(10, 1 << 28), false);
}

/* From addresses that come back, as real clients do. */
PACKETS_OF(pool)
{
    play(packet, "16.0.0.0", RANDOM(10, 5000), false);
}

PACKETS_OF(pool_with_one_ttl)
{
    pool(packet);
    packet->shape.hop_limit = 243;
}

PACKETS_OF(pool_with_a_usual_ttl)
{
    pool(packet);
    packet->shape.hop_limit = 52;
}

PACKETS_OF(pool_at_a_few_distances)
{
    pool(packet);
    packet->shape.hop_limit = 236 + RANDOM(11, 12);
}

PACKETS_OF(pool_with_one_length)
{
    pool(packet);
    packet->shape.payload = 100;
}

PACKETS_OF(pool_with_one_payload)
{
    pool(packet);
    memcpy(packet->payload, "flood me", 8);
}

PACKETS_OF(large_datagrams)
{
    pool(packet);
    packet->shape.payload = 900 + RANDOM(11, 500);
}

PACKETS_OF(syn_flood)
{
    come_from(packet, "16.0.0.0", RANDOM(10, 1 << 28));
    packet->shape.protocol = IPPROTO_TCP;
    packet->shape.port = WEB;
    packet->shape.tcp_flags = TCP_SYN;
    packet->shape.sequence = RANDOM(11, UINT32_MAX);
    packet->shape.window = 512;
}

PACKETS_OF(syns_with_one_window)
{
    syn_flood(packet);
    packet->shape.payload = 20;
}

PACKETS_OF(ack_flood)
{
    syn_flood(packet);
    packet->shape.tcp_flags = TCP_ACK;
    packet->shape.acknowledgement = RANDOM(12, UINT32_MAX);
}

PACKETS_OF(ntp_reflection)
{
    come_from(packet, "17.0.0.0", RANDOM(10, 3000));
    packet->shape.source_port = 123;
    packet->shape.port = 1024 + RANDOM(11, 64000);
    packet->shape.payload = 440;
    memcpy(packet->payload, "\xd7\0\3\x2a", 4);
    packet->socket = SOCKET_NONE;
}

PACKETS_OF(ping_flood)
{
    come_from(packet, "18.0.0.0", RANDOM(10, 200));
    packet->shape.protocol = IPPROTO_ICMP;
    packet->shape.icmp_type = 8;
    packet->shape.payload = 56;
    fill_at_random(packet);
}

PACKETS_OF(one_source_over_its_limit)
{
    ask(packet, "19.0.0.0", 1);
    packet->shape.source_port = 5353;
    packet->reason = RANDOM(10, 20) ? REASON_PER_SOURCE : REASON_PASSED;
}

PACKETS_OF(malformed_frames)
{
    forged_players(packet);
    packet->is_malformed = true;
    packet->reason = REASON_ACTION;
}

/* ---- Floods that the detector's rules and thresholds were not fitted to ---- */

PACKETS_OF(dns_reflection_in_fragments)
{
    come_from(packet, "20.0.0.0", drawn(packet->number / 3, 10, 800));
    packet->shape.source_port = DNS;
    packet->shape.port = 1024 + drawn(packet->number / 3, 11, 64000);
    packet->shape.fragment_offset = packet->number % 3 * 185;
    packet->shape.more_fragments = packet->number % 3 < 2;
    packet->shape.payload = packet->shape.more_fragments ? 1472 : 900;
    fill_at_random(packet);
    packet->socket = SOCKET_NONE;
}

PACKETS_OF(reflected_syn_acks)
{
    ack_flood(packet);
    come_from(packet, "21.0.0.0", RANDOM(10, 20000));
    packet->shape.tcp_flags = TCP_SYN | TCP_ACK;
    packet->shape.port = 1024 + RANDOM(13, 64000);
    packet->shape.source_port = 80;
    packet->shape.window = 28960 + RANDOM(14, 4) * 240;
    packet->socket = SOCKET_NONE;
}

PACKETS_OF(christmas_tree)
{
    ack_flood(packet);
    packet->shape.tcp_flags = 0x29;
    packet->shape.window = RANDOM(13, 65536);
    packet->shape.payload = 12;
}

PACKETS_OF(gre_from_a_botnet)
{
    come_from(packet, "22.0.0.0", RANDOM(10, 2000));
    packet->shape.protocol = IPPROTO_GRE;
    packet->shape.payload = 540;
    fill_at_random(packet);
}

PACKETS_OF(random_subdomains_over_ipv6)
{
    ask(packet, "3fff::", RANDOM(10, 1 << 30));
    packet->shape.payload = 45;
    packet->payload[2] = 1; /* recursion desired */
}

PACKETS_OF(random_ttls)
{
    forged_players(packet);
    packet->shape.hop_limit = 130 + RANDOM(11, 126);
}

PACKETS_OF(server_queries_from_a_botnet)
{
    play(packet, "23.0.0.0", RANDOM(10, 3000), true);
}

PACKETS_OF(empty_datagrams_from_port_zero)
{
    pool(packet);
    packet->shape.payload = 0;
    packet->shape.source_port = 0x10000;
}

PACKETS_OF(resets_from_one_network)
{
    ack_flood(packet);
    packet->shape.offset = RANDOM(13, 256);
    packet->shape.tcp_flags = TCP_RST;
    packet->shape.window = 502;
    packet->shape.payload = 12;
}

/* One second on, and two off. */
PACKETS_OF(pulses)
{
    if (packet->time % (3 * SECOND) < SECOND)
        pool_with_one_ttl(packet);
}

PACKETS_OF(changing_lengths)
{
    pool(packet);
    packet->shape.payload = 200 + (unsigned)(packet->time / (2 * SECOND)) * 100;
}
