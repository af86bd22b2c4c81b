/* Holds the engine to a naive model that keeps every request, under random policies and traffic. */
#include "asking.h"

enum {
    ROUNDS = 400,
    STEPS = 300,
    MOST_LIMITS = 3,
};

typedef __int128 wide;

struct model {
    enum algorithm algorithm;
    int64_t count, capacity;
    nanos period, block, blocked_until;
};

struct history {
    nanos times[2 * STEPS];
    int64_t costs[2 * STEPS];
    int count;
};

static int64_t cost_within(const struct history *history, nanos first, nanos last)
{
    int64_t sum = 0;

    for (int i = 0; i < history->count; i++)
        sum += history->times[i] >= first && history->times[i] <= last ? history->costs[i] : 0;
    return sum;
}

/* A bucket's level is the most by which any final stretch of time went over the rate. */
static wide bucket_level(const struct model *model, const struct history *history, nanos now)
{
    wide level = 0, since = 0;

    for (int i = history->count; i-- > 0;) {
        since += (wide)history->costs[i] * model->period;

        wide over = since - (wide)(now - history->times[i]) * model->count;
        level = over > level ? over : level;
    }
    return level;
}

/* Slots of a fiftieth of the period are laid from each request that finds nothing in use. */
static int64_t cost_in_slots(const struct history *history, nanos period, nanos now)
{
    nanos slot = 0, width = period / 50;
    int64_t sum = 0;

    for (int i = 0; i < history->count; i++) {
        nanos time = history->times[i];

        if (history->costs[i] > 0)
            slot = time >= slot + period ? time : time - (time - slot) % width;
        sum += slot > now - period ? history->costs[i] : 0;
    }
    return sum;
}

/* In units times the period. */
static wide in_use(const struct model *model, const struct history *history, nanos now)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): every limit that is asked has a period */
    nanos period = model->period, start = now - now % period;

    switch (model->algorithm) {
    case ALGORITHM_FIXED_WINDOW:
        return (wide)cost_within(history, start, now) * period;
    case ALGORITHM_SLIDING_WINDOW:
        return (wide)cost_in_slots(history, period, now) * period;
    case ALGORITHM_SLIDING_LOG:
        return (wide)cost_within(history, now - period + 1, now) * period;
    case ALGORITHM_SLIDING_COUNTER:
        return (wide)cost_within(history, start - period, start - 1) * (period - (now - start)) +
               (wide)cost_within(history, start, now) * period;
    default:
        return bucket_level(model, history, now);
    }
}

static bool is_over(const struct model *model, const struct history *history, nanos now,
                    int64_t cost)
{
    return in_use(model, history, now) > (wide)(model->capacity - cost) * model->period;
}

struct world {
    struct model limits[MOST_LIMITS];
    int count;
    struct history history;
};

/* A look needs one unit to be left. */
static bool would_allow(const struct world *world, nanos now, int64_t cost)
{
    for (const struct model *model = world->limits; model < world->limits + world->count; model++)
        if (now < model->blocked_until || is_over(model, &world->history, now, cost ?: 1))
            return false;
    return true;
}

static bool model_decide(struct world *world, nanos now, int64_t cost)
{
    struct history *history = &world->history;
    bool allowed = would_allow(world, now, cost);

    for (struct model *model = world->limits; model < world->limits + world->count; model++)
        if (cost > 0 && now >= model->blocked_until && is_over(model, history, now, cost))
            model->blocked_until = now + model->block;
    if (allowed) {
        history->times[history->count] = now;
        history->costs[history->count++] = cost;
    }
    return allowed;
}

static struct engine *invent(struct world *world, uint64_t *seed)
{
    static const int periods[] = {250, 1000, 3000, 7001, 60000};
    char text[1024] = "requests:\n";

    *world = (struct world){.count = 1 + (int)draw(seed, MOST_LIMITS)};
    for (int i = 0; i < world->count; i++) {
        struct model *model = &world->limits[i];

        model->algorithm = draw(seed, ALGORITHM_COUNT);
        model->capacity = model->count = 1 + (int64_t)draw(seed, draw(seed, 2) ? 12 : 200);
        model->period = periods[draw(seed, COUNT_OF(periods))] * MILLISECOND;
        model->block = draw(seed, 3) ? 0 : (1 + (nanos)draw(seed, 9000)) * MILLISECOND;
        if (algorithm_is_bucket(model->algorithm))
            model->capacity = 1 + (int64_t)draw(seed, 30);
        snprintf(text + strlen(text), sizeof text - strlen(text),
                 "- {name: '%d', algorithm: %s, limit: {rate: %ld/%ldms%s}%s}\n", i,
                 algorithm_names[model->algorithm], model->count, model->period / MILLISECOND,
                 algorithm_is_bucket(model->algorithm)
                     ? words_printf(", burst: %ld", model->capacity).text
                     : "",
                 model->block ? words_printf(", block: %ldms", model->block / MILLISECOND).text
                              : "");
    }
    return engine_of(text);
}

static void assert_describes(const struct world *world, const struct decision *decision, nanos now)
{
    const struct model *model = &world->limits[decision->rule[0] - '0'];
    const struct history *history = &world->history;
    wide room = (wide)model->capacity * model->period - in_use(model, history, now);
    nanos whole = now + decision->reset;

    assert_int_equal(decision->limit, model->capacity);
    assert_int_equal(decision->remaining,
                     now < model->blocked_until ? 0 : (int64_t)(room / model->period));
    assert_true(in_use(model, history, whole) == 0 && whole >= model->blocked_until);
    if (decision->reset > 0)
        assert_true(in_use(model, history, whole - MICROSECOND) > 0 ||
                    whole == model->blocked_until);
    for (int i = 0; decision->allowed && i < world->count; i++)
        assert_false(is_over(&world->limits[i], history, now, (int64_t)decision->remaining));
}

static nanos longest_delay(const struct world *world, nanos now)
{
    nanos longest = 0;

    for (const struct model *model = world->limits; model < world->limits + world->count; model++) {
        wide step = (wide)model->count * MICROSECOND;
        nanos delay = (nanos)((bucket_level(model, &world->history, now) + step - 1) / step);

        if (model->algorithm == ALGORITHM_LEAKY_BUCKET && delay * MICROSECOND > longest)
            longest = delay * MICROSECOND;
    }
    return longest;
}

static struct decision compare(struct engine *engine, struct world *world, nanos now, int64_t cost)
{
    nanos delay = cost > 0 ? longest_delay(world, now) : 0;
    struct decision decision = ask(engine, now, words_printf("cost=%ld", cost).text);

    assert_int_equal(decision.allowed, model_decide(world, now, cost));
    assert_describes(world, &decision, now);
    if (decision.allowed) {
        assert_int_equal(decision.delay, delay);
    } else if (decision.retry_after == NEVER) {
        assert_false(would_allow(world, now + DAY, cost));
    } else {
        assert_true(would_allow(world, now + decision.retry_after, cost));
        assert_false(would_allow(world, now + decision.retry_after - MICROSECOND, cost));
    }
    return decision;
}

/* As a client does it: by the header's whole seconds. */
static nanos retry(struct engine *engine, struct world *world, nanos now, int64_t cost, nanos wait)
{
    nanos then = now + seconds_up(wait) * SECOND;
    struct request early = {.cost = (uint64_t)cost, .max_wait = NEVER};
    struct decision decision;

    assert_true(then > now);
    assert_succeeds(
        engine_peek(context_of(engine),
                    &(struct request_batch){.requests = &early, .count = 1, .decisions = &decision},
                    then - SECOND, &err));
    assert_false(decision.allowed);
    assert_true(compare(engine, world, then, cost).allowed);
    return then;
}

static void the_engine_agrees_with_the_model(void **state)
{
    static const uint64_t gaps[] = {1, 1000, 50000, 400000, 5000000};
    int allowed = 0, retries = 0;
    uint64_t seed = 0;

    for (int round = 0; round < ROUNDS; round++) {
        struct world world;
        AUTO_ENGINE struct engine *engine = invent(&world, &seed);
        nanos now = T0;

        for (int step = 0; step < STEPS; step++) {
            int64_t cost = draw(&seed, 3) ? 1 : (int64_t)draw(&seed, 15);

            now += (nanos)draw(&seed, gaps[draw(&seed, COUNT_OF(gaps))]) * MICROSECOND;
            if (draw(&seed, 50) == 0)
                now += world.limits[0].period - now % world.limits[0].period;
            if (draw(&seed, 10) == 0)
                engine_sweep(engine, now);

            struct decision decision = compare(engine, &world, now, cost);
            allowed += decision.allowed;
            if (!decision.allowed && decision.retry_after != NEVER && draw(&seed, 4) == 0) {
                now = retry(engine, &world, now, cost, decision.retry_after);
                retries++;
            }
        }
    }
    assert_in_range(allowed, ROUNDS * STEPS / 4, ROUNDS * STEPS * 9 / 10);
    assert_true(retries > ROUNDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_engine_agrees_with_the_model),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
