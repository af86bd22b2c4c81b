/* Live rules, in programs that were loaded before them. */
#include "packet/counters.h"
#include "packet/live_rules.h"
#include "packet/rig.h"

static unsigned add_for(const char *text, nanos duration)
{
    const struct filter_maps *maps = &rig.offline->maps;
    AUTO_LIVE_RULE struct live_rule *rule = NULL;
    int number;

    assert_succeeds(
        live_rule_parse(text, live_rules_free_name(maps, clock_boot()).text, &rule, &err));
    assert_succeeds(number = live_rules_add(maps, rule, clock_boot(), duration, &err));
    return (unsigned)number;
}

static unsigned add(const char *text)
{
    return add_for(text, HOUR);
}

static unsigned below(unsigned limit)
{
    return (unsigned)random() % limit;
}

static void print_random_match(FILE *out, int depth)
{
    static const char *const fields[][3] = {
        {"protocol: udp", "window: 1", "tcp_flags: [ack, \"!rst\"]"},
        {"port: 1-2", "port: [2, 4]", "port: 3"},
        {"source_port: 1", "source_port: 2-3", "source_port: [1, 3]"},
        {"length: 0-45", "length: 48", "length: 50-65535"},
        {"ttl: 63", "ttl: 1-62", "ttl: 63-64"},
        {"source: [10.0.0.1, 10.0.0.3, 10.0.0.5-10.0.0.6, \"2001:db8::2/127\"]", "source: \"::/0\"",
         "source: 10.0.0.0/30"},
        {"destination: 10.1.0.1", "destination: [10.1.0.2, \"2001:db8:1::1\"]",
         "destination: 0.0.0.0/0"},
        {"payload: {text: ab}", "payload: [{offset: 1, text: b}, {offset: 2, text: a}]",
         "fragment: false"},
    };
    size_t certain = below(COUNT_OF(fields));

    fputs("{", out);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (i == certain || below(4) == 0)
            fprintf(out, "%s, ", fields[i][below(3)]);
    if (depth > 0 && below(2)) {
        fputs("not: ", out);
        print_random_match(out, depth - 1);
    }
    fputs("}", out);
}

static struct shape random_shape(void)
{
    bool ipv4 = below(3), tcp = below(2);

    return SHAPE(.from = ipv4 ? "10.0.0.0" : "2001:db8::", .offset = below(8),
                 .to = ipv4 ? below(2) ? "10.1.0.1" : "10.1.0.2" : "2001:db8:1::1",
                 .protocol = tcp ? IPPROTO_TCP : IPPROTO_UDP, .port = 1 + below(4),
                 .source_port = 1 + below(3), .hop_limit = 62 + below(3), .payload = below(9),
                 .window = below(3),
                 .tcp_flags = (unsigned[]){TCP_SYN, TCP_ACK, TCP_ACK | TCP_RST}[below(3)],
                 .content = below(2) ? "abababab" : "bbaabbaa", .vlans = below(4) == 0);
}

/* As `not` of a rule that passes, any number of matches fit into one policy without hiding each
 * other. */
static void live_rules_drop_just_what_the_policys_would(void **state)
{
    enum { ROUNDS = 4, RULES = 5, PACKETS = 1500 };
    static bool passed[PACKETS];
    unsigned passes = 0;

    for (unsigned round = 0; round < ROUNDS; round++) {
        char *matches[RULES];
        size_t length;

        srandom(round);
        for (int i = 0; i < RULES; i++) {
            AUTO_FCLOSE FILE *out = open_memstream(&matches[i], &length);

            print_random_match(out, 2);
        }

        AUTO_FREE char *policy =
            xasprintf("packets: [{name: a, match: {not: [%s, %s, %s, %s, %s]}, action: pass}, "
                      "{name: b, action: drop}]",
                      matches[0], matches[1], matches[2], matches[3], matches[4]);
        load(policy);
        srandom(round);
        for (int i = 0; i < PACKETS; i++)
            passes += passed[i] = send_shape(random_shape(), 1, 0);
        load("{}");
        for (int i = 0; i < RULES; i++) {
            AUTO_FREE char *rule = xasprintf("{match: %s, action: drop}", matches[i]);

            add(rule);
            free(matches[i]);
        }
        srandom(round);
        for (int i = 0; i < PACKETS; i++)
            assert_int_equal(send_shape(random_shape(), 1, 0), passed[i]);
    }
    assert_in_range(passes, ROUNDS * PACKETS / 10, ROUNDS * PACKETS * 9 / 10);
}

static void the_longest_list_is_searched(void **state)
{
    AUTO_FREE char *list = xstrdup("10.0.0.1");

    for (int i = 1; i < LIVE_RANGES; i++)
        free(EXCHANGE(list, xasprintf("%s, 10.0.0.%d", list, 2 * i + 1)));

    AUTO_FREE char *rule = xasprintf("{match: {source: [%s]}, action: drop}", list);
    load("{}");
    add(rule);
    for (unsigned i = 0; i < 257; i++)
        assert_int_equal(burst(1, .from = "10.0.0.0", .offset = i), i % 2 == 0);
    assert_int_equal(burst(1, .from = "64:ff9b::10.0.0.1"), 0);
}

static void each_level_and_unit_limits_under_a_policy_that_uses_none(void **state)
{
    load("{}");
    add("{match: {port: 1}, per_source: {rate: 10/s, burst: 5}, per_network: 8/s, total: 12/s}");
    assert_int_equal(burst(100, .port = 1), 5);
    assert_int_equal(burst(100, .port = 1, .offset = 1), 3);
    assert_int_equal(burst(100, .port = 1, .offset = 256), 4);

    struct counters counters = counters_read(&rig.offline->maps, FIRST_LIVE_SLOT);
    assert_int_equal(counters.tallies[REASON_PER_SOURCE].packets, 95);
    assert_int_equal(counters.tallies[REASON_PER_NETWORK].packets, 97);
    assert_int_equal(counters.tallies[REASON_TOTAL].packets, 96);
    assert_int_equal(counters.tallies[REASON_PASSED].packets, 12);

    add("{match: {port: 2}, per_source: [100/s, 10kB/s]}");
    assert_int_equal(stream(1001, MILLISECOND, .port = 2), 200);
    assert_int_equal(stream(1001, MILLISECOND, .port = 2, .offset = 1, .payload = 958), 20);
    add("{match: {port: 3}, total: {rate: 800Mbit/s, burst: 10kB}}");
    assert_int_equal(burst(10, .port = 3, .payload = 958), 10);
    /* Once it drops, it keeps two and a half packets for trusted sources. */
    assert_int_equal(stream(1001, MICROSECOND, .port = 3, .payload = 958), 100 - 3);
}

static void forged_sources_do_not_free_one_that_is_being_dropped(void **state)
{
    load("{}");
    add("{per_source: 5/h}");
    assert_int_equal(burst(9), 5);
    assert_int_equal(crowd(20000, MICROSECOND, .from = "10.0.0.0"), 20000);
    assert_int_equal(burst(9), 0);
}

static void a_total_goes_to_those_whom_the_policy_trusts_first(void **state)
{
    unsigned player = 0, flood = 0;

    load("packets: {name: game, per_source: 1000/s, total: 9000/s}");
    assert_int_equal(stream(100, 20 * MILLISECOND), 100);
    add("{total: 100/s}");
    crowd(200, 0, .from = "10.1.0.0");
    rig.now += 300 * MILLISECOND;
    for (unsigned i = 0; i < 200; i++) {
        flood += crowd(37, 20 * MILLISECOND / 37, .from = "10.0.0.0", .offset = i * 37);
        player += burst(1);
    }
    assert_int_equal(player, 200);
    assert_in_range(flood, 195, 210);
}

static void they_come_after_allow_and_never_loosen_the_policy(void **state)
{
    load("{allow: 10.0.0.1, packets: {name: dns, match: {port: 53}, per_source: 3/h}}");
    add("{name: wide, match: {port: 53}, per_source: 100/s}");
    assert_int_equal(burst(10), 3);
    assert_string_equal(last_rule(), "dns");
    add("{name: all, action: drop}");
    assert_string_equal(rule_for(.offset = 1), "live:all");
    assert_int_equal(burst(9, .from = "10.0.0.1"), 9);
    assert_int_equal(burst(1, .ether_type = 0x0806), 1);
    reload("dry_run: true");
    assert_int_equal(burst(200), 200);
    reload("{}");
    assert_int_equal(burst(1), 0);
    add("{name: all, action: drop, dry_run: true}");
    assert_int_equal(burst(7, .port = 1), 7);
}

static void later_fragments_obey_only_a_rule_that_needs_no_port(void **state)
{
    load("{}");
    add("{match: {protocol: udp, not: {port: 53}}, action: drop}");
    assert_int_equal(burst(1, .fragment_offset = 100), 1);
    add("{match: {fragment: true}, action: drop}");
    assert_int_equal(burst(1, .fragment_offset = 100) + burst(1, .more_fragments = true), 0);
    assert_int_equal(burst(1), 1);
}

static void the_program_ends_a_rule_and_then_stops_looking(void **state)
{
    load("{}");

    unsigned number = add("{action: drop}");
    assert_int_equal(burst(1), 0);
    maps_live(&rig.offline->maps)->terms[number].ends = (uint64_t)(clock_boot() - SECOND);
    assert_int_equal(burst(1), 1);
    assert_true(maps_state(&rig.offline->maps)->live_until);
    maps_state(&rig.offline->maps)->live_until = (uint32_t)(clock_boot() >> LIVE_UNTIL_SHIFT) - 1;
    assert_int_equal(burst(1), 1);
    assert_false(maps_state(&rig.offline->maps)->live_until);
}

static void every_term_can_be_used_and_used_again(void **state)
{
    AUTO_LIVE_RULE struct live_rule *rule = NULL;

    load("{}");
    for (unsigned port = 1; port <= LIVE_TERMS; port++)
        add(words_printf("{match: {port: %u, ttl: 64}, action: drop}", port).text);
    for (unsigned port = 1; port <= LIVE_TERMS + 1; port++)
        assert_int_equal(burst(1, .port = port), port > LIVE_TERMS);
    assert_succeeds(live_rule_parse("{action: drop}", "a", &rule, &err));
    assert_fails_with(live_rules_add(&rig.offline->maps, rule, clock_boot(), HOUR, &err),
                      "remove some");
    live_rules_remove(&rig.offline->maps, 4, clock_boot());
    live_rules_remove(&rig.offline->maps, LIVE_TERMS - 1, clock_boot());
    add("{match: {port: 99, not: {source_port: 7}}, action: drop}");
    assert_int_equal(burst(1, .port = 5) + burst(1, .port = 99, .source_port = 7), 2);
    assert_int_equal(burst(1, .port = 99, .hop_limit = 9), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(live_rules_drop_just_what_the_policys_would),
        RIG_TEST(the_longest_list_is_searched),
        RIG_TEST(each_level_and_unit_limits_under_a_policy_that_uses_none),
        RIG_TEST(forged_sources_do_not_free_one_that_is_being_dropped),
        RIG_TEST(a_total_goes_to_those_whom_the_policy_trusts_first),
        RIG_TEST(they_come_after_allow_and_never_loosen_the_policy),
        RIG_TEST(later_fragments_obey_only_a_rule_that_needs_no_port),
        RIG_TEST(the_program_ends_a_rule_and_then_stops_looking),
        RIG_TEST(every_term_can_be_used_and_used_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
