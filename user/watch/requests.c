#include "watch/requests.h"

#include <sys/param.h>

#include "base/hash.h"
#include "watch/offences.h"

/* A sample costs about a microsecond, so this keeps sampling under a hundredth of a core. */
enum { SAMPLES_A_TICK = 4096, MAX_STRIDE = 1 << 24 };

/* From a local decision to a store that times out. */
static const nanos latency_bounds[] = {
    5 * MICROSECOND,    10 * MICROSECOND,
    25 * MICROSECOND,   50 * MICROSECOND,
    100 * MICROSECOND,  250 * MICROSECOND,
    500 * MICROSECOND,  MILLISECOND,
    2500 * MICROSECOND, 5 * MILLISECOND,
    10 * MILLISECOND,   25 * MILLISECOND,
    100 * MILLISECOND,  SECOND,
};

struct request_watch {
    struct observer observer; /* first */
    struct engine *engine;
    struct heavy *keys;
    struct offences *offences;
    uint64_t candidates, samples; /* since the last tick: those that could be, and were, taken */
    uint64_t latencies[COUNT_OF(latency_bounds) + 1];
    double latency_sum;
};

static void note(struct request_watch *watch, const struct heavy_observation *observation,
                 bool is_violation, nanos now)
{
    heavy_add(watch->keys, observation, now);
    if (observation->reason)
        offences_add(watch->offences, observation, is_violation, now);
}

static void observe_check(struct request_watch *watch, const struct plan *plan, size_t check,
                          int tier, nanos now)
{
    const struct tiers *tiers = &plan->policy->requests.tiers;
    struct words tier_name = tiers_show(tiers, (size_t)tier);
    const struct request_limit *limit = plan->checks[check].limit;
    const struct charge *charge = plan_charge(plan, &plan->checks[check]);
    bool is_assumed = charge && charge->outcome.is_assumed;
    const char *reason = is_assumed ? "on_error" : "limit";
    struct heavy_observation observation = {
        .id = plan->keys[check].id,
        .name = plan->keys[check].words,
        .weight = plan->weight,
        .rule = limit ? limit->name : "throttle",
        .reason = charge && !charge->outcome.fits ? reason : NULL,
        .dry_run = charge && charge->dry_run,
        /* An allowance that everyone shares is no one tier's. */
        .tier = limit && limit->key_count && tiers->count > 1 ? tier_name.text : NULL,
    };

    note(watch, &observation, !is_assumed, now);
}

static void observe_address(struct request_watch *watch, const struct plan *plan,
                            const struct planned_request *request, nanos now)
{
    struct heavy_observation observation = {
        .name = words_printf("ip=%s", prefix_words(client_prefix(request->address)).text),
        .weight = plan->weight,
        .rule = request->admission == ADMISSION_BANNED ? "(bans)" : "(deny)",
        .reason = "action",
        .dry_run = plan->policy->dry_run,
    };

    observation.id = hash_text(text_of(observation.name.text), request->admission);
    note(watch, &observation, false, now);
}

static void time_decision(struct request_watch *watch, const struct plan *plan)
{
    struct moment asked = plan->transaction.moment;
    nanos took = clock_wall() + asked.skew - asked.now;
    size_t bucket = 0;

    if (took < 0) /* the clock has stepped */
        return;
    while (bucket < COUNT_OF(latency_bounds) && took > latency_bounds[bucket])
        bucket++;
    watch->latencies[bucket] += plan->weight;
    watch->latency_sum += seconds_of(took) * plan->weight;
}

/* Each limit that a batch meets is a sample to take. */
static size_t candidates_in(const struct plan *plan)
{
    return MAX(plan->check_count, 1);
}

static void sample(struct request_watch *watch, const struct plan *plan)
{
    nanos now = clock_monotonic();

    time_decision(watch, plan);
    for (const struct planned_request *request = plan->requests;
         request < plan->requests + plan->count; request++) {
        if (request->is_free)
            continue;
        if (request->admission == ADMISSION_BANNED || request->admission == ADMISSION_DENIED)
            observe_address(watch, plan, request, now);
        for (size_t i = request->first_check;
             i < request->end_check && !plan->transaction.only_looks; i++)
            observe_check(watch, plan, i, request->tier, now);
    }
    /* A sudden flood does not wait for the next tick. */
    watch->samples += candidates_in(plan);
    if (watch->samples >= SAMPLES_A_TICK) {
        watch->samples = 0;
        watch->observer.stride = MIN(watch->observer.stride * 4, MAX_STRIDE);
    }
}

static void on_decided(struct observer *observer, const struct plan *plan,
                       const struct decision *verdict)
{
    struct request_watch *watch = (struct request_watch *)observer;

    watch->candidates += candidates_in(plan);
    if (plan->weight)
        sample(watch, plan);
}

struct request_watch *request_watch_new(struct engine *engine, nanos now)
{
    struct request_watch *watch = xcalloc(1, sizeof *watch);

    *watch = (struct request_watch){
        .observer = {.stride = 1, .random = hash_text(TEXT(""), 0), .decided = on_decided},
        .engine = engine,
        .keys = heavy_new(SECOND, now),
        .offences = offences_new("requests", now),
    };
    engine_use_observer(engine, &watch->observer);
    return watch;
}

void request_watch_free(struct request_watch *watch)
{
    engine_use_observer(watch->engine, NULL);
    heavy_free(watch->keys);
    offences_free(watch->offences);
    free(watch);
}

void request_watch_tick(struct request_watch *watch, nanos now)
{
    watch->observer.stride = 1;
    while (watch->candidates / watch->observer.stride > SAMPLES_A_TICK)
        watch->observer.stride *= 2;
    watch->candidates = watch->samples = 0;
    offences_tick(watch->offences, now);
}

static json_t *latency_json(const struct request_watch *watch)
{
    json_t *buckets = json_array();
    json_int_t count = 0;

    for (size_t i = 0; i < COUNT_OF(latency_bounds); i++) {
        count += (json_int_t)watch->latencies[i];
        json_array_append_new(
            buckets, json_pack("{sf sI}", "up_to", seconds_of(latency_bounds[i]), "count", count));
    }
    count += (json_int_t)watch->latencies[COUNT_OF(latency_bounds)];
    return json_pack("{sI sf so}", "count", count, "sum", watch->latency_sum, "buckets", buckets);
}

void request_watch_status(const struct request_watch *watch, json_t *status)
{
    json_object_set_new(status, "latency", latency_json(watch));
}

void request_watch_report(struct request_watch *watch, size_t most, json_t *report, nanos now)
{
    json_object_set_new(report, "keys", heavy_json(watch->keys, most, now));
    offences_report(watch->offences, report, now);
}
