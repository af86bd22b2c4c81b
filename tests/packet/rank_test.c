/* Whom a shared level drops when it is overrun. */
#include "packet/auto_total.h"
#include "packet/fingerprints.h"
#include "packet/rig.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define RULE(limits) "packets: [{name: r, " limits "}]"

/* Sources at consecutive addresses, each of which sends so many packets a second at random times.
 */
struct group {
    const char *from;
    unsigned sources; /* 0: each packet has a new one */
    double rate;      /* of all together */
    unsigned at_once; /* packets back to back; 0 is 1 */
    nanos again;      /* each packet is sent once more this much later */
    unsigned ttl;
    unsigned sent, passed;
};

enum { SLICES_A_SECOND = 2000 };
#define SLICE (SECOND / SLICES_A_SECOND)

static unsigned serial;

static void send_slice(struct group *group)
{
    unsigned at_once = group->at_once ?: 1;
    double due = group->rate / at_once / SLICES_A_SECOND;

    for (unsigned n = (unsigned)(due + drand48()); n; n--) {
        unsigned offset = group->sources ? (unsigned)lrand48() % group->sources : ++serial;

        group->passed +=
            burst(at_once, .from = group->from, .offset = offset, .hop_limit = group->ttl);
        group->sent += at_once;
        if (group->again)
            burst(1, .from = group->from,
                  .offset = offset - (unsigned)(group->rate * seconds_of(group->again)));
    }
}

static void run(nanos length, struct group *groups, size_t count)
{
    for (size_t i = 0; i < count; i++)
        groups[i].sent = groups[i].passed = 0;
    for (nanos end = rig.now + length; rig.now < end; rig.now += SLICE)
        for (size_t i = 0, first = (size_t)lrand48(); i < count; i++)
            send_slice(&groups[(first + i) % count]);
}
#define RUN(length, groups) run(length, groups, COUNT_OF(groups))

static void assert_share(const struct group *group, double least, double most)
{
    double share = (double)group->passed / group->sent;

    if (share < least || share > most)
        fail_test("%s kept %u of %u", group->from, group->passed, group->sent);
}

static void start(const char *policy)
{
    srand48(12);
    serial = 0;
    load(policy);
}

/* Two packets make a source known, and a few more in calm times make it long-standing. */
static void introduce(const char *from, unsigned sources, unsigned visits, nanos gap)
{
    for (unsigned i = 0; i < visits; i++, rig.now += gap)
        assert_int_equal(crowd(sources, MILLISECOND, .from = from), sources);
}

static void each_rank_outlasts_the_one_below(void **state)
{
    static const char *const policies[] = {
        RULE("total: 2000/s"), RULE("total: 84kB/s"),
        RULE("per_network: 2000/s, prefixes: {network: {ipv4: 4}}")};

    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        struct group groups[] = {
            {"1.0.0.0", 10, 600}, {"2.0.0.0", 10, 600}, {"3.0.0.0", 0, 6000}, {"4.0.0.0", 200, 0}};

        start(policies[i]);
        introduce("1.0.0.0", 10, 5, SECOND / 3);
        introduce("2.0.0.0", 10, 2, 0);
        introduce("4.0.0.0", 200, 1, 0);
        RUN(2 * SECOND, groups);
        assert_share(&groups[0], 1, 1);
        assert_share(&groups[1], 1, 1);
        assert_in_range(groups[2].passed, 800 * 2, 800 * 2 + 2000);

        /* One packet has earned these no standing, and nor does the flood. */
        groups[3].rate = 8000;
        RUN(3 * SECOND, groups);
        assert_share(&groups[0], 1, 1);
        assert_share(&groups[2], 0, 0.05);
        assert_true(counters_of("r").shed[RANK_NEW] && counters_of("r").shed[RANK_KNOWN]);
        assert_int_equal(counters_of("r").shed[RANK_TRUSTED], 0);
    }
}

/* Of 40 newcomers who each try up to three times, amid `flood`. */
static unsigned joiners_let_in(struct group flood)
{
    bool joined[40] = {0};
    unsigned count = 0;

    run(SECOND, &flood, 1);
    for (unsigned turn = 0; turn < 3 * COUNT_OF(joined); turn++) {
        unsigned who = turn % COUNT_OF(joined);

        if (!joined[who])
            count += joined[who] = burst(1, .from = "9.0.0.0", .offset = who);
        run(10 * MILLISECOND, &flood, 1);
    }
    return count;
}

static void newcomers_who_try_again_get_in(void **state)
{
    static const char *const policies[] = {RULE("new_sources: 500/s"), RULE("total: 500/s")};

    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        start(policies[i]);
        assert_in_range(joiners_let_in((struct group){"1.0.0.0", 0, 5000}), 39, 40);
        start(policies[i]);
        assert_in_range(joiners_let_in((struct group){"1.0.0.0", 0, 5000, .at_once = 2}), 38, 40);
        start(policies[i]);
        assert_in_range(joiners_let_in((struct group){"1.0.0.0", 0, 2500, .again = SECOND / 4}), 38,
                        40);
    }
}

static void a_flood_of_a_high_rank_starves_nobody(void **state)
{
    start(RULE("total: 2000/s"));
    introduce("1.0.0.0", 100, 5, SECOND / 3);
    assert_in_range(joiners_let_in((struct group){"1.0.0.0", 100, 10000}), 40, 40);
}

static void the_heaviest_go_first(void **state)
{
    struct group crowds[] = {{"1.0.0.0", 500, 10000}, {"2.0.0.0", 200, 100, .at_once = 2}};
    struct group few[] = {{"1.0.0.0", 3, 9000}, {"2.0.0.0", 12, 1500}};

    start(RULE("total: 2000/s"));
    introduce("1.0.0.0", 500, 2, 0);
    introduce("2.0.0.0", 200, 2, 0);
    rig.now += SECOND;
    RUN(SECOND, crowds);
    RUN(4 * SECOND, crowds);
    assert_share(&crowds[1], 0.97, 1);
    assert_in_range(crowds[0].passed + crowds[1].passed, 7900, 8100);

    start(RULE("total: 2000/s"));
    RUN(3 * SECOND, few);
    assert_share(&few[1], 0.99, 1);
}

/* It sends like clockwork, and more than any source of the flood. */
static void a_steady_client_gets_what_chance_would_give_it(void **state)
{
    static const unsigned pools[] = {100, 2000};

    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        struct group flood = {"1.0.0.0", pools[i], 8000};
        unsigned passed = 0;

        start(RULE("total: 4000/s"));
        introduce("1.0.0.0", pools[i], 5, SECOND / 3);
        introduce("2.0.0.0", 1, 5, SECOND / 3);
        for (unsigned n = 0; n < 750; n++) {
            passed += burst(1, .from = "2.0.0.0") && n >= 250;
            run(8 * MILLISECOND, &flood, 1);
        }
        assert_in_range(passed, 215, 285);
    }
}

/* The daemon's first limit on a port starts low, and climbs by a quarter at each look. */
static void a_rising_automatic_limit_leaves_no_gap(void **state)
{
    struct group players = {"1.0.0.0", 50, 5000};

    start(RULE("total: auto"));
    introduce("1.0.0.0", 50, 5, SECOND / 3);

    struct filter_maps *maps = &rig.offline->maps;
    struct auto_limit *limit = &maps_state(maps)->auto_limits[auto_limit_index(SERVICE_UDP + 53)];
    double rate = 100;
    for (int look = 0; look < 20; look++, rate *= 1.25) {
        auto_limit_set(limit, SERVICE_UDP + 53, rate, maps->slots.tick, rig.now);
        run(10 * MILLISECOND, &players, 1);
    }
    run(100 * MILLISECOND, &players, 1);
    assert_share(&players, 0.99, 1);
}

enum { FLOOD_TTL = 77 };

static void rank_last(unsigned ttl)
{
    struct fingerprint fingerprint = {.last_service = SERVICES};

    memset(fingerprint.most, 0xff, sizeof fingerprint.most);
    fingerprint.least[FIELD_TTL] = fingerprint.most[FIELD_TTL] = ttl;
    fingerprints_set(&rig.offline->maps, &fingerprint, 1, rig.now);
}

static void what_fits_a_fingerprint_ranks_last_until_it_lapses(void **state)
{
    static const char *const policies[] = {RULE("total: 1000/s"), RULE("total: 42kB/s")};

    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        struct group groups[] = {{"1.0.0.0", 500, 5000, .ttl = FLOOD_TTL},
                                 {"2.0.0.0", 5, 200, .ttl = FLOOD_TTL},
                                 {"3.0.0.0", 0, 400}};

        start(policies[i]);
        introduce("2.0.0.0", 5, 5, SECOND / 3);
        RUN(SECOND, groups);
        rank_last(FLOOD_TTL);
        RUN(SECOND / 5, groups);
        RUN(2 * SECOND, groups);
        assert_share(&groups[1], 1, 1);
        assert_share(&groups[2], 0.99, 1);
        assert_in_range(groups[0].passed, 700, 900);
        assert_true(counters_of("r").shed[RANK_ATTACK] > 9000);

        RUN(SECOND, groups);
        RUN(SECOND, groups);
        assert_share(&groups[2], 0, 0.3);
    }
}

/* Most clients are known, but not trusted, and a few are new. Returns the packets served. */
static unsigned served_under(unsigned fingerprint, unsigned their_ttl, double flood_rate)
{
    struct group groups[] = {{"1.0.0.0", 0, flood_rate, .ttl = FLOOD_TTL},
                             {"2.0.0.0", 20, 700, .ttl = their_ttl},
                             {"3.0.0.0", 0, 20, .ttl = 50}};

    start(RULE("total: {rate: 1000/s, burst: 400}"));
    introduce("2.0.0.0", 20, 2, 0);
    burst(400, .from = "9.0.0.0");
    rank_last(fingerprint);
    RUN(2 * SECOND, groups);
    return groups[1].passed + groups[2].passed;
}

static void a_wrong_fingerprint_costs_real_clients_nothing(void **state)
{
    static const double flood_rates[] = {600, 4000};
    enum { REAL_TTL = 64, NOBODY = 1 };

    for (size_t i = 0; i < COUNT_OF(flood_rates); i++) {
        unsigned with_none = served_under(NOBODY, REAL_TTL, flood_rates[i]);

        assert_true(with_none > 1300);
        assert_int_equal(served_under(REAL_TTL, REAL_TTL, flood_rates[i]), with_none);
        assert_true(served_under(FLOOD_TTL, FLOOD_TTL, flood_rates[i]) >= with_none);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(each_rank_outlasts_the_one_below),
        RIG_TEST(newcomers_who_try_again_get_in),
        RIG_TEST(a_flood_of_a_high_rank_starves_nobody),
        RIG_TEST(what_fits_a_fingerprint_ranks_last_until_it_lapses),
        RIG_TEST(a_wrong_fingerprint_costs_real_clients_nothing),
        RIG_TEST(the_heaviest_go_first),
        RIG_TEST(a_rising_automatic_limit_leaves_no_gap),
        RIG_TEST(a_steady_client_gets_what_chance_would_give_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
