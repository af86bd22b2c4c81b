/* Costs, refunds and late charges, with time passed in. A naive model keeps every charge. */
#include <sys/param.h>

#include "asking.h"
#include "store/records.h"

enum { ROUNDS = 300, STEPS = 400, MOST_OPEN = 6 };

typedef __int128 wide;

struct model {
    enum algorithm algorithm;
    int64_t count, capacity;
    nanos period;
    struct event {
        nanos time, slot;
        int64_t cost;
    } events[2 * STEPS];
    int event_count;
};

static int64_t weight_of(const struct model *model, const struct event *event, nanos now)
{
    nanos period = model->period, start = now - now % period;

    if (model->algorithm == ALGORITHM_SLIDING_LOG)
        return event->time > now - period ? period : 0;
    if (model->algorithm == ALGORITHM_SLIDING_WINDOW)
        return event->slot > now - period ? period : 0;
    if (event->time >= start)
        return period;
    return model->algorithm == ALGORITHM_SLIDING_COUNTER && event->time >= start - period
               ? period - (now - start)
               : 0;
}

/* In units times the period. */
static wide in_use(const struct model *model, nanos now)
{
    wide sum = 0, level = 0;

    for (const struct event *event = model->events + model->event_count; event-- > model->events;) {
        sum +=
            (wide)event->cost *
            (algorithm_is_bucket(model->algorithm) ? model->period : weight_of(model, event, now));
        level = MAX(level, sum - (wide)(now - event->time) * model->count);
    }
    return algorithm_is_bucket(model->algorithm) ? level : sum;
}

static int64_t remaining(const struct model *model, nanos now)
{
    return (int64_t)MAX(
        ((wide)model->capacity * model->period - in_use(model, now)) / model->period, 0);
}

static struct event *record(struct model *model, nanos now, int64_t cost)
{
    nanos last = in_use(model, now) > 0 ? model->events[model->event_count - 1].slot : now;

    model->events[model->event_count] =
        (struct event){now, now - (now - last) % (model->period / 50), cost};
    return &model->events[model->event_count++];
}

static struct engine *invent(struct model *model, uint64_t *seed)
{
    static const int periods[] = {250, 1000, 7001, 60000};

    model->event_count = 0;
    model->algorithm = draw(seed, ALGORITHM_COUNT);
    model->capacity = model->count = 1 + (int64_t)draw(seed, draw(seed, 2) ? 20 : 3000);
    model->period = periods[draw(seed, COUNT_OF(periods))] * MILLISECOND;
    return engine_of(plan_with(
        words_printf("algorithm: %s, limit: %ld/%ldms, cost: n, count: {status: 2xx}",
                     algorithm_names[model->algorithm], model->count, model->period / MILLISECOND)
            .text));
}

struct open_ticket {
    struct kept_ticket ticket;
    struct event *event;
};

static void finish(struct engine *engine, struct model *model, struct open_ticket open, nanos now,
                   uint64_t *seed)
{
    int64_t cost = (int64_t)draw(seed, draw(seed, 30) ? 12 : 2 * (uint64_t)model->count);
    bool fails = draw(seed, 4) == 0;

    assert_int_equal(settle(engine, now, open.ticket,
                            words_printf("status=%d n=%ld", fails ? 500 : 200, cost).text),
                     SETTLE_DONE);
    assert_int_equal(settle(engine, now, open.ticket, "status=500"), SETTLE_REPEATED);
    cost = fails ? 0 : cost;
    if (cost > open.event->cost)
        record(model, now, cost - open.event->cost);
    else
        open.event->cost = cost;
}

/* Windows are exact. A bucket may return less than the model, but never more. */
static void compare(struct engine *engine, const struct model *model, nanos now, bool is_exact)
{
    struct decision look = ask(engine, now, "cost=0");

    assert_int_equal(look.allowed, look.remaining > 0);
    assert_in_range(look.remaining, is_exact ? remaining(model, now) : 0, remaining(model, now));
    if (look.allowed)
        return;
    assert_true(remaining(model, now + look.retry_after) > 0);
    if (is_exact)
        assert_int_equal(remaining(model, now + look.retry_after - MICROSECOND), 0);
}

static void refunds_and_late_charges_agree_with_the_model(void **state)
{
    static const uint64_t gaps[] = {2, 1000, 20000, 400000};
    static struct model model;
    uint64_t seed = 0;
    int settled = 0;

    for (int round = 0; round < ROUNDS; round++) {
        AUTO_ENGINE struct engine *engine = invent(&model, &seed);
        bool is_bucket = algorithm_is_bucket(model.algorithm);
        size_t most_open = is_bucket ? 1 : MOST_OPEN, count = 0;
        struct open_ticket open[MOST_OPEN];
        nanos now = T0;

        for (int step = 0; step < STEPS; step++) {
            int64_t cost = 1 + (int64_t)draw(&seed, 8);
            struct decision decision;

            now += (nanos)draw(&seed, gaps[draw(&seed, COUNT_OF(gaps))]) * MICROSECOND;
            if (draw(&seed, 10) == 0)
                engine_sweep(engine, now);
            if (count > 0 && draw(&seed, 2)) {
                size_t which = draw(&seed, count);

                finish(engine, &model, open[which], now, &seed);
                open[which] = open[--count];
                settled++;
            } else if ((decision = ask(engine, now, words_printf("n=%ld", cost).text)).allowed) {
                assert_true(remaining(&model, now) >= cost);

                struct open_ticket made = {ticket_of(decision), record(&model, now, cost)};
                if (count < most_open)
                    open[count++] = made;
            }
            compare(engine, &model, now, !is_bucket);
        }
    }
    assert_true(settled > ROUNDS * STEPS / 10);
}

static void a_bucket_returns_all_of_a_crowd_and_none_that_has_refilled(void **state)
{
    AUTO_ENGINE struct engine *engine =
        engine_of(plan_with("limit: {rate: 1/s, burst: 10}, cost: n, count: {status: 401}"));
    struct kept_ticket tickets[10];

    for (int i = 0; i < 10; i++)
        tickets[i] = ticket_of(ask(engine, T0, ""));
    for (int i = 0; i < 9; i++)
        settle(engine, T0 + 300 * MILLISECOND, tickets[i], "status=200");
    assert_int_equal(ask(engine, T0 + 300 * MILLISECOND, "cost=0").remaining, 9);
    assert_int_equal(allowed_of(engine, T0 + 10 * SECOND, "", 11), 10);
    settle(engine, T0 + 10 * SECOND, tickets[9], "status=200");
    assert_false(ask(engine, T0 + 10 * SECOND, "").allowed);

    settle(engine, T0 + MINUTE, ticket_of(ask(engine, T0 + MINUTE, "")), "status=401 n=100");
    assert_int_equal(ask(engine, T0 + MINUTE, "").retry_after, 91 * SECOND);
    reload(engine, plan_with("limit: {rate: 100/s, burst: 1000}"));
    assert_int_equal(ask(engine, T0 + MINUTE, "").remaining, 899);
    assert_int_equal(ask(engine, T0 + MINUTE + 2 * SECOND, "").remaining, 999);
}

static void a_login_waits_a_second_for_open_tickets_and_longer_for_failed_ones(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(plan_with("limit: 1/min, count: {status: 401}"));
    struct kept_ticket ticket = ticket_of(ask(engine, T0, ""));

    assert_int_equal(ask(engine, T0, "").retry_after, SECOND);
    settle(engine, T0, ticket, "status=401");
    assert_int_equal(ask(engine, T0, "").retry_after, MINUTE);
}

static void a_slot_is_free_after_its_lease_and_a_late_ticket_frees_no_other(void **state)
{
    AUTO_ENGINE struct engine *engine = engine_of(plan_with("in_flight: 1, lease: 10s"));
    struct kept_ticket late = ticket_of(ask(engine, T0, ""));

    assert_false(ask(engine, T0 + 10 * SECOND - MICROSECOND, "").allowed);

    struct kept_ticket lapsing = ticket_of(ask(engine, T0 + 10 * SECOND, ""));
    assert_int_equal(settle(engine, T0 + 11 * SECOND, late, ""), SETTLE_DONE);
    assert_false(ask(engine, T0 + 11 * SECOND, "").allowed);
    assert_int_equal(settle(engine, T0 + 2 * HOUR, lapsing, ""), SETTLE_REPEATED);

    AUTO_ENGINE struct engine *other = engine_of(plan_with("in_flight: 1, lease: 10s"));
    assert_int_equal(settle(other, T0, late, ""), SETTLE_FORGED);
}

static void the_first_match_gives_the_cost_under_the_dearest_reading(void **state)
{
    AUTO_ENGINE struct engine *engine =
        engine_of(plan_with("limit: 100/h, cost: [{match: {path: /free/*}, cost: 0}, {match: "
                            "{path: /export}, cost: 49}]"));

    assert_int_equal(ask(engine, T0, "path=/other cost=7").remaining, 99);
    assert_int_equal(ask(engine, T0, "path=/export").ticket.length, 0);
    assert_int_equal(ask(engine, T0, "path=/free/..;/export").remaining, 1);
    assert_int_equal(allowed_of(engine, T0, "path=/other", 2), 1);
    assert_true(ask(engine, T0, "path=/free/usage").allowed);
}

static struct decision tell(struct engine *engine, enum request_mode mode, const char *words)
{
    struct written_request written;
    struct request request = request_of(words, &written);
    struct decision decision;

    request.mode = mode;
    assert_succeeds(engine_decide(
        context_of(engine),
        &(struct request_batch){.requests = &request, .count = 1, .decisions = &decision}, T0,
        &err));
    return decision;
}

static void a_report_goes_past_the_limit_and_a_refund_stops_at_nothing_used(void **state)
{
    for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++) {
        AUTO_ENGINE struct engine *engine = engine_of(plan_with(
            words_printf("algorithm: %s, limit: 10000/h", algorithm_names[algorithm]).text));

        assert_int_equal(tell(engine, REQUEST_REPORT, "cost=6000").remaining, 4000);
        assert_false(tell(engine, REQUEST_REPORT, "cost=6000").allowed);
        assert_false(tell(engine, REQUEST_REFUND, "cost=2000").allowed);
        assert_int_equal(tell(engine, REQUEST_REFUND, "cost=1").remaining, 1);
        assert_int_equal(tell(engine, REQUEST_REFUND, "cost=50000").remaining, 10000);
    }
}

static void save_changes(struct entries *entries, struct records *records)
{
    uint32_t cursor = UINT32_MAX;

    for (struct entry *entry; (entry = entries_next_unsaved(entries, &cursor));) {
        records_add_change(records, entries, entry);
        entries_mark_saved(entries, entry);
    }
}

/* A long log is indexed, and saved by its new entries alone. */
static void a_long_log_is_refunded_anywhere_and_saved_whole_again(void **state)
{
    enum { COUNT = 3000 };
    const char *policy = plan_with("algorithm: sliding-log, limit: 100000/h, cost: n");
    AUTO_ENGINE struct engine *engine = engine_of(policy), *restarted = engine_of(policy);
    static struct kept_ticket tickets[COUNT];
    struct records records = {0};
    uint64_t seed = 0, used = 0;
    nanos now = T0;

    engine->memory.entries.is_saved = true;
    for (int i = 0; i < COUNT; i++, now += MILLISECOND) {
        tickets[i] = ticket_of(ask(engine, now, "n=3"));
        used += 3;
        if (settle(engine, now, tickets[i - draw(&seed, i % 50 ? MIN(i, 9) + 1 : i + 1)],
                   i % 2 ? "n=0" : "n=1") == SETTLE_DONE)
            used -= i % 2 ? 3 : 2;
        if (i % 7 == 0)
            save_changes(&engine->memory.entries, &records);
    }
    save_changes(&engine->memory.entries, &records);
    memcpy(restarted->memory.store.seed, engine->memory.store.seed, STORE_SEED_BYTES);
    assert_succeeds(records_load((struct text){records.bytes, records.length},
                                 &restarted->memory.entries, (struct moment){now, 0}, &err));
    free(records.bytes);
    assert_int_equal(ask(engine, now, "cost=0").remaining, 100000 - used);
    for (now = T0 + HOUR; now < T0 + HOUR + COUNT * MILLISECOND; now += 37 * MILLISECOND)
        assert_int_equal(ask(restarted, now, "cost=0").remaining,
                         ask(engine, now, "cost=0").remaining);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refunds_and_late_charges_agree_with_the_model),
        cmocka_unit_test(a_bucket_returns_all_of_a_crowd_and_none_that_has_refilled),
        cmocka_unit_test(a_login_waits_a_second_for_open_tickets_and_longer_for_failed_ones),
        cmocka_unit_test(a_slot_is_free_after_its_lease_and_a_late_ticket_frees_no_other),
        cmocka_unit_test(the_first_match_gives_the_cost_under_the_dearest_reading),
        cmocka_unit_test(a_report_goes_past_the_limit_and_a_refund_stops_at_nothing_used),
        cmocka_unit_test(a_long_log_is_refunded_anywhere_and_saved_whole_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
