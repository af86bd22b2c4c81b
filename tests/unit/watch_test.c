/* The heavy-hitter table, the sampling of decisions and the history, with time passed in. */
#include "asking.h"

#include "engine/observer.h"
#include "watch/history.h"
#include "watch/offences.h"
#include "watch/requests.h"

#define AUTO_HEAVY CLEANUP(heavy_free_cleanup)
DEFINE_CLEANUP(struct heavy *, heavy_free)

static struct heavy_observation observation_of(uint64_t sender, uint64_t weight, const char *reason)
{
    return (struct heavy_observation){hash_join(1, sender),
                                      words_printf("%llu", (unsigned long long)sender),
                                      weight,
                                      100 * weight,
                                      reason ? "strict" : "lax",
                                      reason,
                                      false,
                                      NULL};
}

static void see(struct heavy *heavy, uint64_t sender, uint64_t weight, const char *reason,
                nanos now)
{
    struct heavy_observation observation = observation_of(sender, weight, reason);

    heavy_add(heavy, &observation, now);
}

static void rates_cover_the_window_and_then_end(void **state)
{
    AUTO_HEAVY struct heavy *heavy = heavy_new(SECOND, T0);
    nanos now = T0;

    for (; now < T0 + 20 * SECOND; now += 10 * MILLISECOND)
        see(heavy, 7, 1, now % SECOND ? NULL : "per_source", now);

    AUTO_JSON *rows = heavy_json(heavy, 10, now);
    const json_t *row = json_array_get(rows, 0);
    assert_float_equal(json_number_at(row, "rate"), 100, 0.001);
    assert_float_equal(json_number_at(row, "refused_rate"), 1, 0.001);
    assert_float_equal(json_number_at(row, "byte_rate"), 10000, 0.001);
    assert_string_equal(json_text_at(row, "rule"), "strict");

    AUTO_JSON *later = heavy_json(heavy, 10, now + DAY);
    assert_int_equal(json_array_size(later), 0);
}

/* Ten senders with 1% each start in the midst of a flood in which no address comes twice. */
static void the_heavy_are_found_in_a_sampled_flood_and_the_forged_are_not(void **state)
{
    AUTO_HEAVY struct heavy *heavy = heavy_new(SECOND, T0);
    uint64_t seed = 0, forged = 1000;
    nanos now = T0;

    for (; now < T0 + 30 * SECOND; now += 400 * MICROSECOND) {
        uint64_t sender = draw(&seed, 100);

        see(heavy, sender < 10 && now > T0 + 24 * SECOND ? sender : forged++, 4000, NULL, now);
    }

    AUTO_JSON *rows = heavy_json(heavy, 50, now);
    assert_int_equal(json_array_size(rows), 10);
    for (size_t i = 0; i < 10; i++)
        assert_in_range(json_number_at(json_array_get(rows, i), "rate"), 70000, 130000);
}

static void a_light_sender_that_is_refused_is_listed(void **state)
{
    AUTO_HEAVY struct heavy *heavy = heavy_new(SECOND, T0);

    for (int i = 0; i < 500; i++)
        see(heavy, i % 50, 1, NULL, T0);
    see(heavy, 99, 1, "block", T0);

    AUTO_JSON *rows = heavy_json(heavy, 3, T0);
    assert_int_equal(json_array_size(rows), 4);
    assert_string_equal(json_text_at(json_array_get(rows, 3), "name"), "99");
}

static void a_violation_is_news_again_after_ten_quiet_minutes(void **state)
{
    struct offences *offences = offences_new("packets", T0);
    struct heavy_observation observation = observation_of(1, 1, "per_source");
    AUTO_JSON *report = json_object();

    for (const int *minute = (const int[]){0, 9, 18, 29, -1}; *minute >= 0; minute++)
        offences_add(offences, &observation, true, T0 + *minute * MINUTE);
    offences_report(offences, report, T0 + 30 * MINUTE);
    offences_free(offences);

    const json_t *violations = json_object_get(report, "violations");
    assert_int_equal(json_array_size(violations), 2);
    assert_int_equal(json_count_at(json_array_get(violations, 0), "ago"), 60);
    assert_int_equal(json_count_at(json_array_get(violations, 1), "ago"), 1800);
}

static void sampled_decisions_are_estimated_and_counted_exactly(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(plan_with("limit: 1000/day"));
    struct request_watch *watch = request_watch_new(engine, clock_monotonic());
    AUTO_JSON *report = json_object();

    for (int i = 0; i < 100000; i++) {
        ask(engine, T0, "user=heavy");
        ask(engine, T0, i % 2 ? "user=heavy" : "user=light");
        if (i % 20000 == 0)
            request_watch_tick(watch, clock_monotonic());
    }
    request_watch_report(watch, 10, report, clock_monotonic());

    struct tier_counters exact = engine_counters(engine)->tiers[0];
    request_watch_free(watch);

    const json_t *offenders = json_object_get(report, "offenders");
    assert_int_equal(exact.counts[COUNT_ALLOWED], 2000);
    assert_int_equal(exact.counts[COUNT_DENIED], 198000);
    assert_in_range(json_count_at(json_array_get(offenders, 0), "refused"), 135000, 163000);
    assert_in_range(json_count_at(json_array_get(offenders, 1), "refused"), 42000, 56000);
}

static void requests_that_meet_more_limits_are_sampled_less(void **state)
{
    AUTO_ENGINE struct engine *engine =
        engine_of("requests: [{name: a, limit: 1/day}, {name: b, limit: 1/day}]");
    struct request_watch *watch = request_watch_new(engine, clock_monotonic());

    allowed_of(engine, T0, "user=a", 4096);
    request_watch_tick(watch, clock_monotonic());
    assert_int_equal(engine->observer->stride, 2);
    request_watch_free(watch);
}

static void the_history_keeps_an_hour(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(plan_with("limit: 1/day"));

    allowed_of(engine, T0, "user=a", 100);

    struct history *history = history_new(engine, NULL, 0);
    for (nanos now = SECOND; now <= 2 * HOUR + SECOND; now += SECOND) {
        allowed_of(engine, T0, "user=a", now <= 90 * MINUTE ? 1 : 2);
        history_record(history, engine, NULL, now + (now % 3 - 1) * MILLISECOND);
    }

    AUTO_JSON *json = history_json(history);
    const json_t *refused = json_object_get(json_object_get(json, "requests"), "refused");
    history_free(history);
    assert_int_equal(json_array_size(refused), 721);
    for (size_t i = 0; i < 721; i++)
        assert_int_equal(json_integer_value(json_array_get(refused, i)),
                         i < 360 ? 5 : (i < 720 ? 10 : 2));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rates_cover_the_window_and_then_end),
        cmocka_unit_test(the_heavy_are_found_in_a_sampled_flood_and_the_forged_are_not),
        cmocka_unit_test(a_light_sender_that_is_refused_is_listed),
        cmocka_unit_test(a_violation_is_news_again_after_ten_quiet_minutes),
        cmocka_unit_test(sampled_decisions_are_estimated_and_counted_exactly),
        cmocka_unit_test(requests_that_meet_more_limits_are_sampled_less),
        cmocka_unit_test(the_history_keeps_an_hour),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
