/* The detector, on made-up floods and crowds amid ordinary traffic. ATTACK_SEEDS tries more seeds.
 */
#include <math.h>

#include "attack/report.h"
#include "policy/policy.h"
#include "support/traffic_kinds.h"
#include "unit/unit.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define AUTO_SIMULATION CLEANUP(simulation_free_cleanup) struct simulation
#define ORDINARY                                                                                   \
    {players, 600}, {visitors, 500},                                                               \
    {                                                                                              \
        resolvers, 300                                                                             \
    }

struct flood {
    const char *name;
    struct stream streams[4];
    const char *shows; /* a part of its first rule; NULL if it has no fingerprint */
    double overlap;    /* the share of the ordinary traffic that has the same values */
};

#define FLOOD(make, rate, shows) ((struct flood){#make, {{make, rate}}, shows})

static unsigned seeds(void)
{
    return (unsigned)strtoul(getenv("ATTACK_SEEDS") ?: "3", NULL, 10);
}

static double fitting_share(const struct stream *streams)
{
    double samples = 0, fitting = 0;

    for (; streams->make; streams++) {
        samples += streams->samples;
        fitting += streams->fitting;
    }
    return fitting / fmax(samples, 1);
}

static json_t *report_of(const struct simulation *simulation)
{
    return attack_report(&simulation->attack, 1, true, 0);
}

static const char *rule_at(const json_t *report, size_t index)
{
    return json_text_at(json_array_get(json_object_get(report, "fingerprints"), index), "rule");
}

static void assert_rules_are_valid(const json_t *report)
{
    for (size_t i = 0; *rule_at(report, i); i++) {
        AUTO_FREE char *text = xasprintf("packets:\n  - %s", rule_at(report, i));
        AUTO_POLICY struct policy *policy = NULL;

        assert_succeeds(policy_parse("policy.yaml", text_of(text), &policy, &err));
    }
}

/* Returns whether all went well. */
static bool meets(struct flood flood, unsigned seed)
{
    AUTO_SIMULATION *simulation = simulation_new(seed);
    struct stream ordinary[] = {ORDINARY, {0}};

    simulate(simulation, 4 * SECOND, ordinary, NULL);

    nanos start = simulation->now;
    simulate(simulation, SECOND, ordinary, flood.streams);
    simulate(simulation, 3 * SECOND, ordinary, flood.streams);

    AUTO_JSON *report = report_of(simulation);
    double caught = fitting_share(flood.streams), mistaken = fitting_share(ordinary);
    double delay = simulation->attacks ? seconds_of(simulation->started_at - start) : -1;
    bool is_met = simulation->attacks == 1 && delay > 0 && delay <= 2 &&
                  mistaken <= flood.overlap + 0.03 &&
                  (flood.shows ? caught >= 0.9 && strstr(rule_at(report, 0), flood.shows)
                               : !*rule_at(report, 0));

    if (!is_met || seed == 1)
        print_message("%s %-30s after %.1f s; %5.1f%% of it and %.1f%% of the rest fit %s\n",
                      is_met ? "met   " : "MISSED", flood.name, delay, 100 * caught, 100 * mistaken,
                      rule_at(report, 0));
    assert_rules_are_valid(report);
    return is_met;
}

static void assert_all_met(const struct flood *floods, size_t count)
{
    unsigned missed = 0;

    for (unsigned seed = 1; seed <= seeds(); seed++)
        for (size_t i = 0; i < count; i++)
            missed += !meets(floods[i], seed);
    assert_int_equal(missed, 0);
}

static void floods_are_declared_and_fingerprinted(void **state)
{
    const struct flood floods[] = {
        FLOOD(pool_with_one_ttl, 40000, "port: 27015, ttl: 243}, action: drop"),
        FLOOD(pool_with_one_ttl, 2500, "ttl: 243"),
        {"pool_with_a_usual_ttl", {{pool_with_a_usual_ttl, 40000}}, "ttl: 52", 0.05},
        FLOOD(pool_at_a_few_distances, 40000, "ttl: 236-247"),
        FLOOD(pool_with_one_length, 40000, "length: 128"),
        FLOOD(pool_with_one_payload, 40000, "hex: 666c6f6f64206d65"),
        FLOOD(large_datagrams, 20000, "length: 9"),
        FLOOD(forged_players, 40000, NULL),
        FLOOD(syn_flood, 100000, "syn: true, length: 40"),
        FLOOD(syn_flood, 10000000, "window: 512"),
        FLOOD(syns_with_one_window, 5000, "window: 512"),
        FLOOD(ack_flood, 100000, "syn: false"),
        FLOOD(ntp_reflection, 200000, "source_port: 123"),
        FLOOD(ping_flood, 20000, "icmp_type: echo-request"),
        FLOOD(one_source_over_its_limit, 50000, "source_port: 5353"),
        FLOOD(malformed_frames, 10000, NULL),
        {"three at once",
         {{pool_with_one_ttl, 30000}, {large_datagrams, 20000}, {syn_flood, 20000}},
         "ttl: 243"}};

    assert_all_met(floods, COUNT_OF(floods));
}

static void so_are_those_that_it_was_not_fitted_to(void **state)
{
    const struct flood floods[] = {
        FLOOD(dns_reflection_in_fragments, 60000, "udp"),
        FLOOD(reflected_syn_acks, 80000, "source_port: 80"),
        FLOOD(christmas_tree, 30000, "fin psh urg"),
        FLOOD(gre_from_a_botnet, 50000, "protocol: gre"),
        FLOOD(random_subdomains_over_ipv6, 30000, "port: 53"),
        FLOOD(random_ttls, 40000, "ttl: 13"),
        FLOOD(server_queries_from_a_botnet, 30000, "536f7572636520456e6769}}, total: 100/s"),
        FLOOD(empty_datagrams_from_port_zero, 30000, "length: 28"),
        FLOOD(resets_from_one_network, 30000, "rst"),
        FLOOD(changing_lengths, 40000, "length: ")};

    assert_all_met(floods, COUNT_OF(floods));
}

static void crowds_and_downloads_are_no_attack(void **state)
{
    const struct flood surges[] = {
        FLOOD(rush_of_players, 60000, NULL),
        FLOOD(slow_players, 20000, NULL),
        FLOOD(resolvers, 50000, NULL),
        FLOOD(rush_of_visitors, 20000, NULL),
        FLOOD(rush_of_visitors, 400000, NULL),
        FLOOD(rush_to_a_container, 50000, NULL),
        FLOOD(download, 800000, NULL),
        FLOOD(forwarded_download, 800000, NULL),
        FLOOD(tunnel, 100000, NULL),
        {"a rush during a download", {{download, 500000}, {rush_of_players, 20000}}}};

    for (unsigned seed = 1; seed <= seeds(); seed++) {
        for (size_t i = 0; i < COUNT_OF(surges); i++) {
            AUTO_SIMULATION *simulation = simulation_new(seed);
            struct stream ordinary[] = {ORDINARY, {0}};
            struct flood surge = surges[i];

            simulate(simulation, 4 * SECOND, ordinary, NULL);
            simulate(simulation, 6 * SECOND, ordinary, surge.streams);
            if (simulation->attacks)
                fail_test("%s is an attack with seed %u: signs %#x", surge.name, seed,
                          simulation->attack.signs);
        }
    }
}

static void a_download_hides_no_flood(void **state)
{
    AUTO_SIMULATION *simulation = simulation_new(1);
    struct stream ordinary[] = {ORDINARY, {download, 500000}, {0}};

    simulate(simulation, 4 * SECOND, ordinary, NULL);
    simulate(simulation, 2 * SECOND, ordinary, (struct stream[]){{syn_flood, 30000}, {0}});
    assert_int_equal(simulation->attacks, 1);
}

PACKETS_OF(mostly_dropped)
{
    pool_with_one_ttl(packet);
    packet->reason = RANDOM(20, 4) ? REASON_TOTAL : REASON_PASSED;
}

static void the_report_has_the_times_and_amounts(void **state)
{
    AUTO_SIMULATION *simulation = simulation_new(1);
    struct stream ordinary[] = {ORDINARY, {0}};

    simulate(simulation, 4 * SECOND, ordinary, NULL);
    simulate(simulation, 10 * SECOND, ordinary, (struct stream[]){{mostly_dropped, 40000}, {0}});
    simulate(simulation, ATTACK_PAUSE + SECOND, ordinary, NULL);
    assert_int_equal(simulation->ended_at, DAY + 14 * SECOND + ATTACK_PAUSE);
    assert_null(detector_attack(simulation->detector));
    assert_int_equal(simulation->fingerprint_count, 0);

    AUTO_JSON *report = attack_report(&simulation->attack, 1, false, -DAY);
    assert_true(json_number_at(report, "start") == 4 && json_number_at(report, "end") == 14);
    assert_in_range(json_count_at(report, "packets"), 388000, 412000);
    assert_in_range(json_count_at(report, "passed_packets"), 95000, 105000);
    assert_in_range(json_count_at(report, "peak_packets_per_second"), 38000, 44000);
    assert_in_range(json_count_at(report, "bytes") / json_count_at(report, "packets"), 138, 145);

    /* The first has not become usual. */
    simulate(simulation, 2 * SECOND, ordinary, (struct stream[]){{mostly_dropped, 40000}, {0}});
    assert_int_equal(simulation->attacks, 2);
}

static void pulses_are_one_attack(void **state)
{
    AUTO_SIMULATION *simulation = simulation_new(1);
    struct stream ordinary[] = {ORDINARY, {0}};

    simulate(simulation, 4 * SECOND, ordinary, NULL);
    simulate(simulation, 13 * SECOND, ordinary, (struct stream[]){{pulses, 10000}, {0}});
    assert_true(simulation->attacks == 1 && !simulation->ended_at);
    assert_int_equal(simulation->attack.vector_count, 1);
}

static void what_is_there_at_the_start_is_an_attack_only_if_it_does_harm(void **state)
{
    AUTO_SIMULATION *busy = simulation_new(1);

    simulate(busy, 5 * SECOND, (struct stream[]){{forged_players, 20000}, {0}}, NULL);
    assert_int_equal(busy->attacks, 0);

    AUTO_SIMULATION *flooded = simulation_new(1);
    simulate(flooded, 2 * SECOND, (struct stream[]){ORDINARY, {mostly_dropped, 20000}, {0}}, NULL);
    assert_int_equal(flooded->attacks, 1);

    AUTO_JSON *report = report_of(flooded);
    assert_non_null(strstr(rule_at(report, 0), "ttl: 243"));
    assert_non_null(strstr(rule_at(report, 0), "total: 100/s"));
}

static void a_flood_that_does_no_harm_becomes_usual(void **state)
{
    AUTO_SIMULATION *simulation = simulation_new(1);
    struct stream flood[] = {{pool_with_one_ttl, 3000}, {0}};

    simulate(simulation, SECOND, NULL, NULL);
    simulate(simulation, 3 * SECOND, flood, NULL);

    /* The hour passes in one slice, which holds as much of the flood as an hour would. */
    struct sample sample = simulation->attack.examples[0];
    sample.weight = 3000 * 36;
    for (sample.source.low = 0; sample.source.low < 100; sample.source.low++)
        detector_add(simulation->detector, &sample);
    simulation->now += USUAL_AFTER;
    simulate(simulation, 5 * SECOND, flood, NULL);
    assert_true(simulation->attacks == 1 && simulation->ended_at);
    assert_null(detector_attack(simulation->detector));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floods_are_declared_and_fingerprinted),
        cmocka_unit_test(so_are_those_that_it_was_not_fitted_to),
        cmocka_unit_test(crowds_and_downloads_are_no_attack),
        cmocka_unit_test(a_download_hides_no_flood),
        cmocka_unit_test(the_report_has_the_times_and_amounts),
        cmocka_unit_test(pulses_are_one_attack),
        cmocka_unit_test(what_is_there_at_the_start_is_an_attack_only_if_it_does_harm),
        cmocka_unit_test(a_flood_that_does_no_harm_becomes_usual),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
