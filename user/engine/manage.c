#include "engine/manage.h"

#include <sys/param.h>

#include "engine/costs.h"
#include "engine/internal.h"
#include "engine/planner.h"
#include "engine/verdict.h"
#include "limit/calendar.h"

/* About a millisecond's work when every entry has to go. */
enum { SWEEP_EFFORT = 4096 };

struct engine *engine_new(struct policy *policy)
{
    struct engine *engine = xcalloc(1, sizeof *engine);

    memory_store_init(&engine->memory, 0);
    engine->store = &engine->memory.store;
    engine->key_spaces.memory = &engine->memory;
    replica_init(&engine->replica);
    bans_init(&engine->bans);
    jwt_cache_init(&engine->jwt_cache);
    tier_changes_init(&engine->customers.tiers);
    customer_records_init(&engine->customers.records);
    engine_use_policy(engine, policy, 0);
    return engine;
}

void engine_free(struct engine *engine)
{
    while (engine->spare_plans)
        plan_free(EXCHANGE(engine->spare_plans, engine->spare_plans->next_spare));
    replica_clear(&engine->replica);
    tier_changes_clear(&engine->customers.tiers);
    customer_records_clear(&engine->customers.records);
    bans_clear(&engine->bans);
    jwt_cache_clear(&engine->jwt_cache);
    free(engine->key_spaces.former);
    memory_store_clear(&engine->memory);
    policy_release(engine->policy);
    policy_release_cleanup(&engine->trial.rollback);
    free(engine->counters.limits);
    free(engine->counters.tiers);
    free(engine);
}

static void carry_counters(struct engine *engine, const struct request_policy *next)
{
    struct engine_counters *counters = &engine->counters;
    size_t tier_count = next->tiers.count;
    AUTO_FREE struct limit_counters *limits =
        EXCHANGE(counters->limits, xcalloc(next->count, sizeof *limits));
    AUTO_FREE struct tier_counters *tiers =
        EXCHANGE(counters->tiers, xcalloc(next->count * tier_count, sizeof *tiers));
    int last_tiers[MAX_TIERS];

    if (!engine->policy)
        return;

    const struct request_policy *last = &engine->policy->requests;
    for (size_t tier = 0; tier < tier_count; tier++)
        last_tiers[tier] = tiers_find(&last->tiers, tiers_name(&next->tiers, (int)tier));
    for (size_t i = 0; i < next->count; i++) {
        const struct request_limit *same = request_policy_find(last, next->limits[i].name);

        if (!same)
            continue;
        counters->limits[i] = limits[same->position];
        for (size_t tier = 0; tier < tier_count; tier++)
            if (last_tiers[tier] != NO_TIER)
                counters->tiers[i * tier_count + tier] =
                    tiers[same->position * last->tiers.count + last_tiers[tier]];
    }
}

void engine_use_policy(struct engine *engine, struct policy *policy, nanos now)
{
    carry_counters(engine, &policy->requests);

    AUTO_POLICY struct policy *old = EXCHANGE(engine->policy, policy_hold(policy));

    engine->memory.entries.budget = policy->requests.memory;
    calendar_use_zone(policy->requests.timezone);
    tier_changes_resolve(&engine->customers.tiers, &policy->requests.tiers);
    customer_records_resolve(&engine->customers.records, &policy->requests.slots);
    bans_use_policy(&engine->bans, policy, now);
}

static void release_policy(void *policy)
{
    policy_release(policy);
}

void engine_release_policy(const struct engine *engine, struct policy *policy)
{
    if (policy && engine->worker && policy != engine->policy && policy != engine->trial.rollback)
        worker_submit(engine->worker, release_policy, NULL, policy);
    else if (policy)
        policy_release(policy);
}

void engine_use_trial(struct engine *engine, nanos ends, struct policy *rollback)
{
    engine_release_policy(
        engine, EXCHANGE(engine->trial.rollback, rollback ? policy_hold(rollback) : NULL));
    engine->trial.ends = ends;
    if (rollback) {
        engine->trial.salt = hash_stable(engine->policy->source);
        engine->memory.entries.budget =
            MAX(engine->policy->requests.memory, rollback->requests.memory);
    }
}

void engine_use_store(struct engine *engine, struct store *store)
{
    engine->store = store ?: &engine->memory.store;
}

void engine_use_worker(struct engine *engine, struct worker *worker)
{
    engine->worker = worker;
}

void engine_use_meter(struct engine *engine, struct usage_meter *meter)
{
    engine->meter = meter;
}

void engine_use_observer(struct engine *engine, struct observer *observer)
{
    engine->observer = observer;
}

struct bans *engine_bans(struct engine *engine)
{
    return &engine->bans;
}

struct tier_changes *engine_tier_changes(struct engine *engine)
{
    return &engine->customers.tiers;
}

struct memory_store *engine_memory(struct engine *engine)
{
    return &engine->memory;
}

struct timeline *engine_timeline(struct engine *engine)
{
    return &engine->timeline;
}

const struct engine_counters *engine_counters(const struct engine *engine)
{
    return &engine->counters;
}

void engine_sweep(struct engine *engine, nanos now)
{
    entries_sweep(&engine->memory.entries, engine_moment(engine, now), SWEEP_EFFORT);
    bans_sweep(&engine->bans, now, SWEEP_EFFORT);
    jwt_cache_sweep(&engine->jwt_cache, now - engine->timeline.moment.skew, SWEEP_EFFORT / 64);
    replica_sweep(&engine->replica, now, SWEEP_EFFORT / 4);
}

int engine_identify(const struct engine *engine, const struct request *request,
                    struct subject *subject, struct error *err)
{
    TRY(subject_read(subject, request, &engine->policy->requests, clock_wall(), err));
    return subject_identify(subject, &engine->policy->requests, &engine->customers, err);
}

static void forget_usage(struct store *store, const struct request_limit *limit, uint64_t id,
                         uint64_t hash)
{
    store->forget(store, id, hash);
    if (limit && limit->costs.counted)
        store->forget(store, guard_id(id), hash);
}

void engine_forget_key(struct engine *engine, const struct key *key)
{
    const struct request_limit *limit = key->limit;
    struct store *store = engine->store;
    uint64_t hash = key_hash(key, store);

    key_spaces_carry(&engine->key_spaces, store, key, hash, engine->timeline.moment.now);
    forget_usage(store, limit, key_id(limit, hash), hash);
    if (limit && engine->trial.rollback)
        forget_usage(store, limit, trial_usage_id(&engine->trial, key_id(limit, hash)), hash);
    if (limit && limit->key_count > 1) {
        hash = key_hash_v1(key, store);
        store->forget(store, key_id(limit, hash), hash);
    }
}

void engine_forget_denials(struct engine *engine, ip_address address)
{
    for (size_t i = 0; i < engine->policy->requests.count; i++)
        verdict_forget_strikes(engine, &engine->policy->requests.limits[i], address);
}
