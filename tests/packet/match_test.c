/* Which list, ban or rule decides a packet. */
#include "packet/bans.h"
#include "packet/rig.h"

#define V6 .from = "2001:db8::1"
#define TCP .protocol = IPPROTO_TCP
#define assert_rule(name, ...) assert_string_equal(rule_for(__VA_ARGS__), name)

static void each_field_matches(void **state)
{
    load("packets:\n"
         "- {name: syn, match: {port: 22, syn: true}, action: drop}\n"
         "- {name: reflected, match: {protocol: udp, source_port: [19, 11211]}, action: drop}\n"
         "- {name: game, match: {protocol: udp, port: [27015-27020, 7777]}, action: pass}\n"
         "- {name: long, match: {port: 53, length: 100-200}, action: drop}\n"
         "- {name: ping, match: {icmp_type: echo-request}, action: drop}\n"
         "- {name: icmp, match: {protocol: icmp}, action: pass}\n"
         "- {name: ospf, match: {protocol: 89}, action: pass}\n"
         "- {name: from, match: {source: [10.0.0.0/8, '2001:db8:7::/48']}, action: pass}\n"
         "- {name: to, match: {destination: [203.0.113.9, '2001:db8:9::9']}, action: pass}");
    assert_rule("syn", TCP, .port = 22, .tcp_flags = TCP_SYN);
    assert_rule("syn", V6, TCP, .port = 22, .tcp_flags = TCP_SYN | 0xc8);
    assert_rule("unmatched", TCP, .port = 22, .tcp_flags = TCP_SYN | TCP_ACK);
    assert_rule("unmatched", .port = 22);
    assert_rule("reflected", .source_port = 11211, .port = 7777);
    assert_rule("unmatched", TCP, .source_port = 19);
    assert_rule("game", .port = 27015);
    assert_rule("game", V6, .port = 27020);
    assert_rule("unmatched", .port = 27021);
    assert_rule("unmatched", .payload = 71);
    assert_rule("long", .payload = 72);
    assert_rule("long", .payload = 172, .vlans = 2);
    assert_rule("unmatched", .payload = 173);
    assert_rule("long", V6, TCP, .payload = 40);
    assert_rule("ping", .protocol = IPPROTO_ICMP, .icmp_type = 8);
    assert_rule("ping", V6, .protocol = IPPROTO_ICMPV6, .icmp_type = 128);
    assert_rule("icmp", V6, .protocol = IPPROTO_ICMPV6, .icmp_type = 2);
    assert_rule("icmp", .protocol = IPPROTO_ICMP, .icmp_type = 3);
    assert_rule("ospf", .protocol = 89);
    assert_rule("from", .from = "10.255.255.255");
    assert_rule("unmatched", .from = "11.0.0.0");
    assert_rule("from", .from = "2001:db8:7:ffff::1");
    assert_rule("to", .to = "203.0.113.9");
    assert_rule("to", V6, .to = "2001:db8:9::9");
    assert_rule("unmatched", V6, .to = "2001:db8:9::a");
}

static void flags_ttl_fragments_and_payloads_match(void **state)
{
    load("packets:\n"
         "- {name: synfin, match: {tcp_flags: [syn, FIN]}, action: drop}\n"
         "- {name: bare, match: {tcp_flags: 'rst !ack'}, action: drop}\n"
         "- {name: flagless, match: {tcp_flags: none}, action: drop}\n"
         "- {name: low, match: {ttl: [1-5, 255]}, action: drop}\n"
         "- {name: narrow, match: {window: [512, 1024-1030]}, action: drop}\n"
         "- {name: pieces, match: {protocol: udp, fragment: true}, action: drop}\n"
         "- name: query\n"
         "  match: {payload: [{hex: 'ff ff 00'}, {offset: 4, text: TSource Engine Query}]}\n"
         "  action: drop");
    assert_rule("synfin", TCP, .tcp_flags = 0xc3);
    assert_rule("bare", V6, TCP, .tcp_flags = TCP_RST);
    assert_rule("unmatched", TCP, .tcp_flags = TCP_RST | TCP_ACK);
    assert_rule("flagless", TCP, .tcp_flags = 0x100);
    assert_rule("unmatched");
    assert_rule("low", .hop_limit = 5);
    assert_rule("low", V6, .hop_limit = 255, .vlans = 1);
    assert_rule("unmatched", .hop_limit = 6);
    assert_rule("narrow", TCP, .window = 512);
    assert_rule("narrow", TCP, V6, .window = 1030, .vlans = 1);
    assert_rule("unmatched", TCP, .window = 513);
    assert_rule("pieces", .more_fragments = true);
    assert_rule("pieces", V6, .fragment_offset = 9, .datagram = 1);
    assert_rule("query", .payload = 3, .content = "\xff\xff");
    assert_rule("query", TCP, V6, .payload = 24, .content = "....TSource Engine Query");
    assert_rule("query", .protocol = IPPROTO_ICMP, .payload = 3, .content = "\xff\xff");
    assert_rule("unmatched", .payload = 24, .content = "....TSource Engine Quer!");
    assert_rule("unmatched", .payload = 3, .content = "\xff\xff", .padding = 1);
}

static void not_takes_packets_out_of_a_match(void **state)
{
    load("packets:\n"
         "- {name: a, match: {port: 22, not: {source: 10.0.0.0/8, not: {ttl: 9}}}, action: drop}\n"
         "- {name: b, match: {protocol: udp, not: [{port: 53}, {payload: {text: ok}}]}, action: "
         "drop}");
    assert_rule("a", TCP, .port = 22);
    assert_rule("unmatched", TCP, .port = 22, .from = "10.1.1.1");
    assert_rule("a", TCP, .port = 22, .from = "10.1.1.1", .hop_limit = 9);
    assert_rule("b", .port = 22, .from = "10.1.1.1");
    assert_rule("unmatched", .port = 53);
    assert_rule("unmatched", .port = 54, .payload = 2, .content = "ok");
    /* It may be part of a datagram to port 53. */
    assert_rule("fragments", .fragment_offset = 9);
}

static void a_rule_can_name_its_interfaces(void **state)
{
    const char *policy = "packets:\n"
                         "- {name: a, match: {interface: eth0, source_port: 7}, action: drop}\n"
                         "- {name: b, match: {interface: [eth0, eth2]}, action: drop}\n"
                         "- {name: c, match: {source_port: 7}, action: drop}";

    load_with(MODE(.given_time = true), "eth0", policy);
    assert_rule("a", .source_port = 7);
    assert_rule("b");
    load_with(MODE(.given_time = true), "eth1", policy);
    assert_rule("c", .source_port = 7);
    assert_rule("unmatched");
}

static void ban(const char *prefix, nanos length)
{
    struct kernel_ban ban = {.ends = rig.now + length};

    assert_succeeds(prefix_parse(text_of(prefix), &ban.prefix, &err));
    assert_succeeds(kernel_ban_set(&rig.offline->maps, ban, &err));
}

static void allow_comes_before_deny_bans_and_rules(void **state)
{
    load("allow: [10.0.0.5, '2001:db8::5']\n"
         "deny: [10.0.0.0/24, 255.255.255.0-255.255.255.255, '2001:db8::/112', 'fc00::/7']\n"
         "packets: [{name: all, action: drop}]");
    ban("10.0.0.0/16", HOUR);
    assert_int_equal(burst(1, .from = "10.0.0.5"), 1);
    assert_rule("allow", .from = "2001:db8::5");
    assert_rule("deny", .from = "10.0.0.4");
    assert_rule("deny", .from = "10.0.0.6");
    assert_rule("deny", .from = "255.255.255.255");
    assert_rule("deny", .from = "2001:db8::ffff");
    assert_rule("deny", .from = "fdff:1234::1");
    assert_rule("bans", .from = "10.0.1.0");
    assert_rule("all", .from = "10.1.0.0");
    assert_rule("all", .from = "2001:db8::1:0");
    /* The same leading bits in the other family. */
    assert_rule("all", .from = "a00:4::");
}

static void bans_nest_and_expire(void **state)
{
    load("");
    ban("192.0.2.1", MINUTE);
    ban("192.0.2.0/24", HOUR);
    ban("192.0.2.2", DAY);
    ban("2001:db8::/64", MINUTE);
    ban("2001:db8::/29", HOUR);
    rig.now += 2 * MINUTE;
    assert_int_equal(burst(1) + burst(1, V6), 0);
    rig.now += HOUR;
    assert_int_equal(burst(1) + burst(1, V6), 2);
    assert_int_equal(burst(1, .offset = 1), 0);

    size_t count;
    AUTO_FREE struct kernel_ban *bans = kernel_bans_list(&rig.offline->maps, &count);
    assert_int_equal(count, 5);
    kernel_bans_rebuild_bloom(&rig.offline->maps, bans, count);
    assert_int_equal(burst(1, .offset = 1), 0);
    kernel_ban_remove(&rig.offline->maps, prefix_of(address_from("192.0.2.2"), 128), rig.now);
    assert_int_equal(burst(1, .offset = 1), 1);
    ban("::/0", HOUR);
    assert_int_equal(burst(1, V6), 0);
    assert_int_equal(burst(1), 1);
}

static void a_source_that_keeps_sending_is_let_in_as_soon_as_its_ban_ends(void **state)
{
    load("packets: []");
    for (nanos length = 1; length < 5 * SECOND; length = length * 3 + 1) {
        ban("192.0.2.1", length);
        assert_int_equal(burst(2), 0);
        rig.now += length - 1;
        assert_int_equal(burst(2), 0);
        rig.now++;
        assert_int_equal(burst(2), 2);
    }
    ban("192.0.2.1", HOUR);
    assert_int_equal(burst(2), 0);
    ban("192.0.2.1", 1);
    rig.now++;
    assert_int_equal(burst(2), 2);
    ban("2001:db8::1/128", HOUR);
    assert_int_equal(burst(2, .from = "2001:db8::1"), 0);
    assert_int_equal(crowd(20000, 0, .from = "2001:db8::2"), 20000);
    kernel_ban_remove(&rig.offline->maps, prefix_of(address_from("2001:db8::1"), 128), rig.now);
    assert_int_equal(burst(2, .from = "2001:db8::1"), 2);
}

/* Emptying the trie behind the program's back shows which sources it has no need to search for. */
static unsigned passes_without_the_trie(unsigned sources)
{
    const struct filter_maps *maps = &rig.offline->maps;
    __u64 version = maps_state(maps)->bans_version;

    kernel_ban_remove(maps, prefix_of(address_from("10.0.0.0"), 128 - 24), rig.now);
    maps_state(maps)->bans_version = version;

    unsigned passed = crowd(sources, 0, .from = "10.0.0.0");
    ban("10.0.0.0/8", HOUR);
    return passed;
}

static void the_memory_of_banned_sources_grows_and_shrinks_with_the_bans(void **state)
{
    enum { SOURCES = 10000 };

    load("packets: []");
    ban("10.0.0.0/8", HOUR);
    assert_int_equal(crowd(SOURCES, 0, .from = "10.0.0.0"), 0);
    assert_in_range(passes_without_the_trie(SOURCES), SOURCES / 2, SOURCES);

    const struct filter_maps *maps = &rig.offline->maps;
    kernel_bans_expect(maps, SOURCES);
    assert_int_equal(crowd(SOURCES, 0, .from = "10.0.0.0"), 0);
    ban("192.0.2.1", 1);
    kernel_ban_remove(maps, prefix_of(address_from("192.0.2.1"), 128), rig.now + 1);
    assert_in_range(passes_without_the_trie(SOURCES), 0, SOURCES / 20);

    kernel_ban_remove(maps, prefix_of(address_from("10.0.0.0"), 128 - 24), rig.now);
    assert_int_equal(crowd(SOURCES, 0, .from = "10.0.0.0"), SOURCES);
    kernel_bans_expect(maps, 0);
    assert_int_equal(bpf_map_get_next_key(maps->all[MAP_BAN_PAGES].fd, NULL, &(__u32){0}), -ENOENT);
    ban("10.0.0.0/8", HOUR);
    assert_int_equal(crowd(SOURCES, 0, .from = "10.0.0.0"), 0);
}

static unsigned below(unsigned bound)
{
    return (unsigned)random() % bound;
}

/* In a few small neighbourhoods, so that entries overlap and packets hit them. */
static ip_address any_address(bool ipv4)
{
    if (ipv4)
        return address_from("10.0.0.0") + (below(4) << 20) + below(1024);
    return address_from("2001:db8::") + ((ip_address)below(4) << 88) +
           ((ip_address)below(4) << 64) + below(16);
}

static void print_addresses(FILE *out, const char *key, unsigned count, unsigned widest)
{
    fprintf(out, "%s: [", key);
    while (count--) {
        bool ipv4 = below(2);

        fprintf(out, "'%s/%u', ", address_words(any_address(ipv4)).text,
                ipv4 ? 32 - below(widest) : 128 - below(widest) * 8);
    }
    fputs("]", out);
}

/* Each rule has a port of its own too, so that none hides another. */
static char *largest_policy(void)
{
    static char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    print_addresses(out, "allow", 20, 3);
    print_addresses(out, "\ndeny", 60, 3);
    fputs("\npackets:\n", out);
    for (unsigned i = 0; i < MAX_RULES * 3 / 4; i++) {
        unsigned port = 1 + below(40);

        fprintf(out, "- {name: r%u, match: {port: [%u-%u, %u], ", i, port, port + below(3),
                1000 + i);
        fputs(below(2) ? "protocol: udp, " : below(2) ? "syn: true, " : "", out);
        if (below(2))
            fprintf(out, "source_port: %u, ", 1 + below(3));
        if (below(2))
            fprintf(out, "length: %u-%u, ", below(100), 100 + below(100));
        if (i % 3 == 0)
            fprintf(
                out, "not: {ttl: %u-64, %s}, ", 62 + below(3),
                (const char *[]){"tcp_flags: ack", "source: 10.0.0.0/23", "port: 1-20"}[below(3)]);
        if (i >= MAX_RULES / 2)
            fprintf(out, "payload: {hex: ff}, fragment: false, unsolicited: false, ");
        if (below(2))
            print_addresses(out, below(2) ? "source" : "destination", 6, 13);
        fputs("}, block: 1s, prefixes: {source: {ipv6: 128}}", out);
        for (int level = 0; level < LEVELS; level++)
            fprintf(out, ", %s: [{rate: 3M/s, burst: 9000}, 7Gbit/s]", reason_names[level]);
        fputs("}\n", out);
    }
    fclose(out);
    return text;
}

static const char *expected_rule(const struct packet_probe *probe)
{
    const struct packet_policy *packets = &rig.policy->packets;

    if (address_set_contains(&rig.policy->allow, probe->addresses[SIDE_SOURCE]))
        return "allow";
    if (address_set_contains(&rig.policy->deny, probe->addresses[SIDE_SOURCE]))
        return "deny";
    for (size_t i = 0; i < packets->rule_count; i++)
        if (packet_match_test(&packets->rules[i].match, probe) == MATCH_ALWAYS)
            return packets->rules[i].name;
    return "unmatched";
}

static void check_random_packet(void)
{
    bool ipv4 = below(2), tcp = below(2), syn = tcp && below(2);
    struct packet_probe probe = {.addresses = {any_address(ipv4), any_address(ipv4)},
                                 .has_destination = true,
                                 .matches_no_payload = true};
    struct words from = address_words(probe.addresses[0]), to = address_words(probe.addresses[1]);
    struct shape shape = {.from = from.text,
                          .to = to.text,
                          .protocol = tcp ? IPPROTO_TCP : IPPROTO_UDP,
                          .port = below(2) ? 1 + below(44) : 1000 + below(MAX_RULES),
                          .source_port = 1 + below(3),
                          .tcp_flags = syn ? TCP_SYN : TCP_ACK,
                          .hop_limit = 61 + below(4),
                          .payload = below(150),
                          .vlans = below(2)};

    probe.service = (syn ? SERVICE_TCP_SYN : tcp ? SERVICE_TCP : SERVICE_UDP) + shape.port;
    probe.numbers[FIELD_TTL] = (int)shape.hop_limit;
    probe.numbers[FIELD_TCP_FLAGS] = (int)shape.tcp_flags;
    probe.numbers[FIELD_SOURCE_PORT] = (int)shape.source_port;
    probe.numbers[FIELD_LENGTH] = (ipv4 ? 20 : 40) + (tcp ? 20 : 8) + (int)shape.payload;
    send_shape(shape, 1, MILLISECOND);
    assert_string_equal(last_rule(), expected_rule(&probe));
}

/* Of the million that the verifier allows. */
static void assert_verifier_has_room(void)
{
    int program = rig.offline->at_tc ? rig.offline->tc_program : rig.offline->program;
    struct bpf_prog_info info = {0};

    assert_int_equal(bpf_obj_get_info_by_fd(program, &info, &(__u32){sizeof info}), 0);
    print_message("verified in %u steps\n", info.verified_insns);
    assert_in_range(info.verified_insns, 1, 500000);
}

static void the_verifier_takes_the_largest_policy_with_room_to_spare(void **state)
{
    srandom(2027);

    AUTO_FREE char *policy = largest_policy();
    load_with(MODE(.raw_ip = true, .trial = true), NULL, policy);
    assert_verifier_has_room();
    load_with(MODE(.replies = true, .trial = true), NULL, policy);
    assert_verifier_has_room();
}

static void the_largest_policy_matches_as_a_walk_of_its_rules(void **state)
{
    srandom(2027);

    AUTO_FREE char *policy = largest_policy();
    load(policy);
    for (int i = 0; i < 20000; i++)
        check_random_packet();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(each_field_matches),
        RIG_TEST(flags_ttl_fragments_and_payloads_match),
        RIG_TEST(not_takes_packets_out_of_a_match),
        RIG_TEST(a_rule_can_name_its_interfaces),
        RIG_TEST(allow_comes_before_deny_bans_and_rules),
        RIG_TEST(bans_nest_and_expire),
        RIG_TEST(a_source_that_keeps_sending_is_let_in_as_soon_as_its_ban_ends),
        RIG_TEST(the_memory_of_banned_sources_grows_and_shrinks_with_the_bans),
        RIG_TEST(the_verifier_takes_the_largest_policy_with_room_to_spare),
        RIG_TEST(the_largest_policy_matches_as_a_walk_of_its_rules),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
