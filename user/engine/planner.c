#include "engine/planner.h"

#include "engine/costs.h"
#include "engine/internal.h"
#include "engine/metering.h"

/* From here, customers and their usage do not stay in the processor's nearer caches. */
enum { FEWEST_UNCACHED_CUSTOMERS = 10000 };

ALWAYS_INLINE struct limit_check *add_check(struct plan *plan, const struct request_limit *limit)
{
    plan->checks =
        plan_room(plan->checks, &plan->check_room, plan->check_count, sizeof *plan->checks);

    struct limit_check *check = &plan->checks[plan->check_count++];
    *check = (struct limit_check){.limit = limit, .charge = NO_CHARGE};
    return check;
}

/* The first of a request's checks on this limit or on a later one. */
static const struct limit_check *seek_check(const struct plan *plan,
                                            const struct planned_request *request,
                                            const struct request_limit *limit)
{
    size_t low = request->first_check;

    for (size_t high = request->end_check; low < high;) {
        size_t middle = (low + high) / 2;

        if ((uintptr_t)plan->checks[middle].limit < (uintptr_t)limit)
            low = middle + 1;
        else
            high = middle;
    }
    return plan->checks + low;
}

/* The charge that an earlier request of the batch has under this id, or NO_CHARGE. */
NEVER_INLINE uint32_t find_charge(const struct plan *plan, const struct request_limit *limit,
                                  uint64_t id)
{
    for (size_t i = 0; i + 1 < plan->count; i++) {
        const struct limit_check *check = seek_check(plan, &plan->requests[i], limit);

        for (; check < plan->checks + plan->requests[i].end_check && check->limit == limit; check++)
            if (check->charge != NO_CHARGE && plan_charge(plan, check)->id == id)
                return check->charge;
    }
    return NO_CHARGE;
}

/* Requests of one batch that meet at the same key must fit together, so they share a charge. */
ALWAYS_INLINE void add_charge(struct planner *planner, struct limit_check *check, uint64_t id,
                              uint64_t hash, const struct allowance *allowance, unsigned priority)
{
    const struct request_limit *limit = check->limit;
    struct plan *plan = planner->plan;

    check->lacks_key = limit && limit->key_slots & ~planner->subject.values.present;
    if (UNLIKELY(plan->count > 1) && (check->charge = find_charge(plan, limit, id)) != NO_CHARGE) {
        plan->transaction.charges[check->charge].cost += planner->request->cost;
        check->is_shared = true;
        return;
    }
    check->charge = (uint32_t)plan->transaction.count;

    /* Field by field: gcc would clear the whole struct with a slow string instruction. */
    struct charge *charge = plan_append_charge(plan);
    charge->id = id;
    charge->key = hash;
    charge->allowance = allowance;
    charge->cost = planner->request->cost;
    charge->block = limit ? limit->block : 0;
    charge->max_wait = limit ? planner->request->max_wait : 0;
    charge->priority = priority;
    charge->dry_run = limit ? limit->dry_run : plan->policy->dry_run;
    charge->kind = CHARGE_TAKES;
    charge->has_ticket = false;
    charge->slot_hint = 0;
    charge->outcome = (struct outcome){0};
}

/* Under other keys than its own, one customer could fill the memory and push the others out. */
static unsigned listed_priority(const struct request_limit *limit)
{
    return limit->is_by_customer ? PRIORITY_LISTED : PRIORITY_LIMITED;
}

/* The charge that keeps the real usage going comes right behind the trial's own, at `position`. */
NEVER_INLINE void charge_rollback(struct plan *plan, uint32_t position,
                                  const struct request_limit *limit,
                                  const struct allowance *rollback, uint64_t cost)
{
    struct transaction *transaction = &plan->transaction;
    struct charge real = transaction->charges[position];

    if (position + 1 < transaction->count) {
        transaction->charges[position + 1].cost += cost;
        return;
    }
    real.id = key_id(limit, real.key);
    real.allowance = rollback;
    real.block = 0;
    real.max_wait = NEVER;
    real.dry_run = true;
    *plan_append_charge(plan) = real;
}

/* The general case: the key may have usage under an older hash, or the policy may be on trial. */
static void charge_key(struct planner *planner, const struct request_limit *limit, size_t reading,
                       const struct allowance *allowance, unsigned priority)
{
    struct engine *engine = planner->engine;
    struct plan *plan = planner->plan;
    struct limit_check *check = add_check(plan, limit);
    const struct allowance *rollback =
        engine->trial.rollback
            ? trial_rollback_allowance(&engine->trial, &engine->policy->requests,
                                       &engine->customers, plan->transaction.moment,
                                       &planner->subject, limit, allowance)
            : NULL;

    check->reading = (uint8_t)reading;

    struct key key = plan_key(plan, check);
    uint64_t hash = key_hasher_run(&planner->hasher, &key), id = key_id(limit, hash);

    if (engine->key_spaces.former_count > 0)
        key_spaces_carry(&engine->key_spaces, engine->store, &key, hash,
                         plan->transaction.moment.now);
    if (limit->key_count > 1)
        key_spaces_carry_v1(&engine->key_spaces, engine->store, &key, hash, rollback ?: allowance,
                            &plan->transaction);
    add_charge(planner, check, rollback ? trial_usage_id(&engine->trial, id) : id, hash, allowance,
               priority);
    check->has_rollback = rollback;
    if (rollback)
        charge_rollback(plan, check->charge, limit, rollback, planner->request->cost);
}

/* Any reading of the path may be the server's, and a client could vary the others at will. */
NEVER_INLINE void charge_readings(struct planner *planner, const struct request_limit *limit,
                                  const struct allowance *allowance, unsigned priority)
{
    const struct values *values = &planner->subject.values;
    size_t others = limit->key_slots & SLOT_BIT(SLOT_PATH) ? values->other_path_count : 0;

    for (size_t reading = 0; reading <= others; reading++)
        if (others == 0 || match_admits_path(&limit->match, values, reading))
            charge_key(planner, limit, reading, allowance, priority);
}

/* From an older hash, or for a policy on trial. */
static inline bool carries_usage(const struct engine *engine)
{
    return engine->trial.rollback || engine->key_spaces.former_count > 0;
}

ALWAYS_INLINE void plan_limit(struct planner *planner, const struct request_limit *limit)
{
    struct subject *subject = &planner->subject;
    const struct grant *grant = &limit->grants[subject->tier];

    if (grant->kind == GRANT_UNMATCHED ||
        (limit->match.count > 0 && !match_holds(&limit->match, &subject->values)) ||
        (UNLIKELY(planner->request->needs_whole_key) &&
         limit->key_slots & ~subject->values.present))
        return;

    const struct override *override = limit->override_count > 0 && subject->has_customer
                                          ? customer_map_find(&limit->overrides, &subject->customer)
                                          : NULL;
    grant = override ? &override->grant : grant;
    if (UNLIKELY(subject->record))
        grant = customer_record_grant(&planner->engine->customers.records, subject->record, limit,
                                      grant, planner->plan->transaction.moment);
    if (grant->kind == GRANT_UNLIMITED)
        add_check(planner->plan, limit);
    if (grant->kind != GRANT_LIMITED ||
        (UNLIKELY(limit->costs.has_zero) && costs_are_waived(limit, &subject->values)))
        return;

    unsigned priority = subject->is_listed || override ? listed_priority(limit) : 0;
    if (limit->key_count == 1 && limit->key[0] != SLOT_PATH && !carries_usage(planner->engine)) {
        uint64_t hash = key_hasher_part(&planner->hasher, &subject->values, limit->key[0]);

        add_charge(planner, add_check(planner->plan, limit), key_id(limit, hash), hash,
                   &grant->allowance, priority);
        return;
    }

    charge_readings(planner, limit, &grant->allowance, priority);
}

/* Under every reading of the path, or a client could dress any request up as an exempt one. */
NEVER_INLINE bool is_exempt(const struct request_policy *policy, const struct values *values)
{
    for (size_t i = 0; i < policy->exempt_count; i++) {
        const struct match *match = &policy->exempt[i];
        bool holds =
            match_holds(match, values) && match_admits_tier(match, values->texts[SLOT_TIER]);

        for (size_t reading = 0; holds && reading <= values->other_path_count; reading++)
            holds = match_admits_path(match, values, reading);
        if (holds)
            return true;
    }
    return false;
}

NEVER_INLINE void plan_candidates(struct planner *planner, const struct request_policy *policy)
{
    struct candidates candidates;

    match_index_find(&policy->index, &planner->subject.values, &candidates);
    for (uint64_t words = candidates.used_words; words; words &= words - 1) {
        size_t word = (size_t)__builtin_ctzll(words);

        for (uint64_t bits = candidates.words[word]; bits; bits &= bits - 1)
            plan_limit(planner, &policy->limits[word * 64 + (size_t)__builtin_ctzll(bits)]);
    }
}

static void charge_throttle(struct planner *planner, const struct allowance *allowance)
{
    struct engine *engine = planner->engine;
    const struct throttle *throttle = planner->request->throttle;
    struct limit_check *check = add_check(planner->plan, NULL);
    struct key key = {.text = throttle->key};
    uint64_t hash = key_hash(&key, engine->store);

    if (engine->key_spaces.former_count > 0)
        key_spaces_carry(&engine->key_spaces, engine->store, &key, hash,
                         planner->plan->transaction.moment.now);
    check->replaces_limits = throttle->replaces_limits;
    add_charge(planner, check, key_id(NULL, hash), hash, allowance, 0);
}

NEVER_INLINE void plan_replacement(struct planner *planner)
{
    const struct throttle *throttle = planner->request->throttle;
    struct allowance *allowance = &planner->plan->requests[planner->plan->count - 1].throttle;

    *allowance = (struct allowance){.count = throttle->count,
                                    .capacity = throttle->count,
                                    .period = throttle->period,
                                    .algorithm = throttle->count > 0 ? ALGORITHM_SLIDING_WINDOW
                                                                     : ALGORITHM_FIXED_WINDOW};
    charge_throttle(planner, allowance);
}

ALWAYS_INLINE void plan_limits(struct planner *planner)
{
    const struct request_policy *policy = &planner->engine->policy->requests;

    if (policy->exempt_count > 0 && is_exempt(policy, &planner->subject.values))
        return;
    if (UNLIKELY(planner->request->throttle)) {
        plan_replacement(planner);
        return;
    }
    if (policy->index.patterns) {
        plan_candidates(planner, policy);
        return;
    }
    for (const struct request_limit *limit = policy->limits, *end = limit + policy->count;
         limit < end; limit++)
        plan_limit(planner, limit);
}

ALWAYS_INLINE enum admission admit(const struct engine *engine, struct planned_request *planned,
                                   nanos now)
{
    if (!planned->has_address)
        return ADMISSION_OPEN;
    if (address_set_contains(&engine->policy->allow, planned->address))
        return ADMISSION_ALLOWED;
    if (address_set_contains(&engine->policy->deny, planned->address))
        return ADMISSION_DENIED;
    if (engine->bans.map.count == 0)
        return ADMISSION_OPEN;

    const struct ban *ban = bans_find(&engine->bans, (struct prefix){planned->address, 128}, now);
    if (!ban)
        return ADMISSION_OPEN;
    planned->banned_for = ban_left(ban, now);
    return ADMISSION_BANNED;
}

/* Waits for a customer's row and for its usage at once, rather than in turn. */
NEVER_INLINE void prefetch_customer(struct planner *planner)
{
    const struct engine *engine = planner->engine;
    const struct request_policy *policy = &engine->policy->requests;
    const struct map *listed = &policy->customers.listed.map, *usage = &engine->memory.entries.map;
    uint64_t ids[MAX_PREFETCHED_LIMITS];

    map_prefetch_bucket(listed, planner->subject.customer.plain);
    for (size_t i = 0; i < policy->prefetched_count; i++) {
        struct key key = {policy->prefetched[i], &planner->subject, {0}};

        ids[i] = key_id(key.limit, key_hasher_run(&planner->hasher, &key));
        map_prefetch_bucket(usage, ids[i]);
    }
    map_prefetch_item(listed, planner->subject.customer.plain);
    for (size_t i = 0; i < policy->prefetched_count; i++)
        map_prefetch_item(usage, ids[i]);
}

ALWAYS_INLINE int plan_attributes(struct planner *planner, struct planned_request *planned,
                                  nanos now, struct error *err)
{
    const struct engine *engine = planner->engine;
    const struct request_policy *policy = &engine->policy->requests;
    struct subject *subject = &planner->subject;

    planner->hasher.known = 0;
    TRY(subject_read(subject, planner->request, policy, now - engine->timeline.moment.skew, err));
    if (subject->has_customer && policy->customers.count >= FEWEST_UNCACHED_CUSTOMERS)
        prefetch_customer(planner);
    TRY(subject_identify(subject, policy, &engine->customers, err));
    /* An invented name has just been discarded. */
    planner->hasher.known &= subject->values.present;
    planned->tier = subject->tier;
    planned->has_address = subject->values.present & SLOT_BIT(SLOT_IP);
    planned->address = subject->values.address;
    planned->admission = admit(engine, planned, now);
    if (planned->admission == ADMISSION_ALLOWED)
        return 0;
    if (planned->admission != ADMISSION_OPEN && !engine->policy->dry_run)
        planner->plan->transaction.only_looks = true;
    /* A limit may make a banned client wait longer than its ban does. */
    if (planned->admission == ADMISSION_OPEN ||
        (planned->admission == ADMISSION_BANNED && !engine->policy->dry_run))
        plan_limits(planner);
    return 0;
}

NEVER_INLINE int plan_throttle(struct planner *planner, struct planned_request *planned,
                               struct error *err)
{
    const struct throttle *throttle = planner->request->throttle;

    planned->tier = TIER_ANONYMOUS;
    planned->has_address = false;
    planned->admission = ADMISSION_OPEN;
    planned->throttle =
        (struct allowance){throttle->count,        throttle->burst, throttle->period,
                           ALGORITHM_TOKEN_BUCKET, CALENDAR_NONE,   0};

    const char *fault = allowance_fault(&planned->throttle);
    if (fault)
        return fail(err, -EINVAL, "%s", fault);

    charge_throttle(planner, &planned->throttle);
    return 0;
}

/* Of the request that has just been planned, while its attributes are at hand. */
NEVER_INLINE void name_keys(struct plan *plan, const struct request *request)
{
    plan->keys = xreallocarray(plan->keys, plan->check_room + 1, sizeof *plan->keys);
    for (size_t i = plan->requests[plan->count - 1].first_check; i < plan->check_count; i++) {
        const struct limit_check *check = &plan->checks[i];
        struct key key =
            check->limit ? plan_key(plan, check) : (struct key){.text = request->throttle->key};
        uint64_t hash = plan_key_hash(plan, check);

        plan->keys[i] =
            (struct named_key){key_id(check->limit, hash), key_tagged_words(&key, hash)};
    }
}

ALWAYS_INLINE int plan_request(struct planner *planner, const struct request *request,
                               struct planned_request *planned, nanos now, struct error *err)
{
    struct engine *engine = planner->engine;
    struct plan *plan = planner->plan;

    if (UNLIKELY(request->cost > REQUEST_MAX_COST))
        return request_fail_cost(err);
    if (UNLIKELY(request->max_wait < 0))
        return fail(err, -EINVAL, "max_wait cannot be negative");
    planner->request = request;
    planned->is_free = request->cost == 0 || request->mode != REQUEST_CHECK;
    planned->first_check = plan->check_count;
    TRY(UNLIKELY(request->throttle) && !request->throttle->replaces_limits
            ? plan_throttle(planner, planned, err)
            : plan_attributes(planner, planned, now, err));
    planned->end_check = plan->check_count;
    /* It may share a charge with an earlier request that takes nothing. */
    if (UNLIKELY(planned->is_free | plan->has_costs | engine->policy->requests.has_costs)) {
        TRY(costs_apply(plan, request, err));
        if (engine->meter && engine->policy->requests.meter_count > 0)
            TRY(metering_plan(plan, request, err));
    }
    if (UNLIKELY(plan->weight))
        name_keys(plan, request);
    return 0;
}

NEVER_INLINE int plan_several(struct planner *planner, const struct request_batch *batch, nanos now,
                              struct error *err)
{
    struct plan *plan = planner->plan;

    if (batch->count == 0 || batch->count > BATCH_MAX_REQUESTS)
        return fail(err, -EINVAL, "1 to %d requests can be decided together", BATCH_MAX_REQUESTS);
    for (size_t i = 0; i < batch->count; i++) {
        plan->count = i + 1;
        TRY(plan_request(planner, &batch->requests[i], &plan->requests[i], now, err));
    }
    return 0;
}

/* The usual case of one request is compiled without the loop. */
int plan_build(struct planner *planner, struct plan *plan, const struct request_batch *batch,
               nanos now, struct error *err)
{
    struct engine *engine = planner->engine;

    planner->plan = plan;
    planner->hasher.store = plan->store = engine->store;
    plan->subject = &planner->subject;
    plan->policy = engine->policy;
    plan->has_costs = plan->has_tickets = false;
    plan->transaction.moment = engine_moment(engine, now);
    plan->transaction.only_looks = false;
    plan->transaction.count = plan->transaction.move_count = plan->check_count = 0;
    plan->count = 1;
    TRY(UNLIKELY(batch->count != 1)
            ? plan_several(planner, batch, now, err)
            : plan_request(planner, batch->requests, plan->requests, now, err));
    if (UNLIKELY(plan->has_costs))
        costs_finish(plan);
    return 0;
}

void plan_free(struct plan *plan)
{
    free(plan->transaction.charges);
    free(plan->transaction.moves);
    free(plan->adjustments);
    buffer_free(&plan->ticket);
    free(plan->metered);
    buffer_free(&plan->metered_keys);
    free(plan->checks);
    free(plan->keys);
    free(plan);
}
