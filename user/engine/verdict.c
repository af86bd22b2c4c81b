#include "engine/verdict.h"

#include <sys/param.h>

#include "engine/internal.h"

/* Where a request's checks are in its plan. */
struct check_range {
    size_t first, end;
};

static const char *rule_of(const struct limit_check *check)
{
    return check->limit ? check->limit->name : "throttle";
}

ALWAYS_INLINE nanos window_of(const struct plan *plan, const struct limit_check *check,
                              const struct allowance *allowance)
{
    if (UNLIKELY(plan->has_tickets) && check->limit && check->limit->is_in_flight)
        return 0;
    return allowance->calendar ? allowance_window(allowance, plan->transaction.moment)
                               : allowance->period;
}

ALWAYS_INLINE void describe(const struct plan *plan, const struct limit_check *check,
                            const struct charge *charge, struct decision *decision)
{
    struct moment moment = plan->transaction.moment;

    decision->allowed = charge->outcome.fits || charge->dry_run;
    decision->rule = rule_of(check);
    decision->has_limit = true;
    decision->limit = charge->allowance->capacity;
    decision->remaining = charge->outcome.remaining;
    decision->quota = charge->allowance->count;
    decision->window = window_of(plan, check, charge->allowance);
    decision->reset = charge->outcome.reset;
    decision->reset_at = moment.now - moment.skew + charge->outcome.reset;
    decision->retry_after = charge->dry_run ? 0 : charge->outcome.wait;
    decision->ticket.length = 0;
    decision->plan = plan->check_count > 1 ? plan : NULL;
    decision->near = NULL;
}

static bool is_listed(const char *rule, const struct near_limit *near, size_t count)
{
    while (count > 0 && near[count - 1].rule != rule)
        count--;
    return count > 0;
}

size_t decision_near_limits(const struct decision *decision,
                            struct near_limit near[MAX_NEAR_LIMITS])
{
    const struct plan *plan = decision->plan;
    size_t count = 0;

    for (; decision->near && decision->near[count].rule; count++)
        near[count] = decision->near[count];
    for (size_t i = 0; plan && i < plan->check_count && count < MAX_NEAR_LIMITS; i++) {
        const struct limit_check *check = &plan->checks[i];
        const struct charge *charge = plan_charge(plan, check);

        if (charge && !charge->dry_run &&
            charge->outcome.remaining <= charge->allowance->capacity / 2 &&
            rule_of(check) != decision->rule && !is_listed(rule_of(check), near, count))
            near[count++] = (struct near_limit){
                rule_of(check), charge->outcome.remaining, charge->allowance->count,
                window_of(plan, check, charge->allowance),
                charge->outcome.fits || charge->outcome.wait == NEVER ? charge->outcome.reset
                                                                      : charge->outcome.wait};
    }
    return count;
}

static bool is_tighter_outcome(const struct outcome *outcome, const struct outcome *than)
{
    if (outcome->wait != than->wait)
        return outcome->wait > than->wait;
    return outcome->remaining < than->remaining;
}

static void refuse_address(const struct plan *plan, const struct planned_request *request,
                           struct decision *decision)
{
    bool is_banned = request->admission == ADMISSION_BANNED;
    const char *rule = is_banned ? "ban" : "deny";
    nanos wait = is_banned ? request->banned_for : NEVER;

    if (plan->policy->dry_run)
        decision->dry_run_rule = rule;
    else
        *decision = (struct decision){
            .rule = rule,
            .retry_after = wait > decision->retry_after ? wait : decision->retry_after};
}

ALWAYS_INLINE void decide(const struct plan *plan, const struct planned_request *request,
                          struct check_range checks, struct decision *decision)
{
    const struct limit_check *decisive = NULL;
    const struct charge *tightest = NULL;
    const char *dry_run_rule = NULL;
    nanos delay = 0;

    for (size_t i = checks.first; i < checks.end; i++) {
        const struct limit_check *check = &plan->checks[i];
        const struct charge *charge = plan_charge(plan, check);

        if (charge && charge->dry_run && !charge->outcome.fits && !dry_run_rule)
            dry_run_rule = rule_of(check);
        /* A throttle's caller reads the numbers even in a dry run. */
        if (!charge || (charge->dry_run && check->limit))
            continue;
        delay = MAX(delay, charge->outcome.delay);
        if (!tightest || is_tighter_outcome(&charge->outcome, &tightest->outcome)) {
            decisive = check;
            tightest = charge;
        }
    }
    if (tightest)
        describe(plan, decisive, tightest, decision);
    else
        *decision = (struct decision){.allowed = true};
    decision->dry_run_rule = dry_run_rule;
    decision->delay = delay;
    if (request->admission == ADMISSION_BANNED || request->admission == ADMISSION_DENIED)
        refuse_address(plan, request, decision);
    if (!decision->allowed) {
        decision->delay = 0;
        decision->dry_run_rule = NULL;
    }
}

static bool is_tighter_decision(const struct decision *decision, const struct decision *than)
{
    if (decision->retry_after != than->retry_after)
        return decision->retry_after > than->retry_after;
    return decision->has_limit && (!than->has_limit || decision->remaining < than->remaining);
}

/* Denials are counted by address whatever the limit's key is, since an address gets the ban. */
static uint64_t strikes_id(const struct engine *engine, const struct request_limit *limit,
                           ip_address address)
{
    /* Apart from the ids of keys, one of which could spell the address, and of blocks. */
    return hash_join(key_id(limit, key_hash_address(address, &engine->memory.store)), 2);
}

void verdict_forget_strikes(struct engine *engine, const struct request_limit *limit,
                            ip_address address)
{
    entries_forget(&engine->memory.entries, strikes_id(engine, limit, address));
}

/* Returns whether this denial is the one that earns a ban. Each machine counts its own. */
static bool strike(const struct plan *plan, const struct limit_check *check, ip_address address)
{
    const struct request_limit *limit = check->limit;
    struct store *store = &plan->engine->memory.store;
    struct allowance strikes = {
        limit->ban_after,      limit->ban_after, plan_charge(plan, check)->allowance->period,
        ALGORITHM_SLIDING_LOG, CALENDAR_NONE,    (unsigned)limit->name_hash};
    struct charge charge = {.id = strikes_id(plan->engine, limit, address),
                            .allowance = &strikes,
                            .cost = 1,
                            .priority = PRIORITY_LIMITED};

    store->transact(store, &(struct transaction){&charge, 1, .moment = plan->transaction.moment});
    if (charge.outcome.remaining > 0)
        return false;
    verdict_forget_strikes(plan->engine, limit, address);
    return true;
}

/* Returns whether the client has been banned, or in a dry run would have been. */
NEVER_INLINE bool ban_if_earned(const struct plan *plan, const struct planned_request *request,
                                const struct limit_check *check, struct decision *decision)
{
    const struct request_limit *limit = check->limit;
    struct engine *engine = plan->engine;
    nanos now = plan->transaction.moment.now;
    struct error ignored;

    if (!request->has_address || plan_charge(plan, check)->outcome.is_assumed ||
        !strike(plan, check, request->address))
        return false;

    struct prefix client = client_prefix(request->address);
    if (bans_permit(engine->policy, client, &ignored) < 0)
        return false;
    if (limit->dry_run)
        return true;

    /* Another limit may just have banned it for longer. */
    const struct ban *ban = bans_find(&engine->bans, client, now);
    if ((ban && ban_left(ban, now) >= limit->ban_for) ||
        engine->bans.map.count >= MAX_BANS_FOR_LIMITS)
        return false;
    /* What a policy on trial has banned is on trial with it. */
    if ((engine->trial.ends
             ? bans_try(&engine->bans, client, limit->ban_for, limit->name,
                        MAX(engine->trial.ends - now, MILLISECOND), now, &ignored)
             : bans_add(&engine->bans, client, limit->ban_for, limit->name, now, &ignored)) < 0)
        return false;
    engine->bans_earned++;
    if (limit->ban_for > decision->retry_after)
        decision->retry_after = limit->ban_for;
    return true;
}

/* NULL if a reload has dropped the limit while the store was being asked. Leaves `*by_tier` alone
 * if that has dropped the tier, and for a throttle. */
ALWAYS_INLINE struct limit_counters *
counters_of(const struct plan *plan, const struct limit_check *check, int tier, uint64_t **by_tier)
{
    struct engine_counters *counters = &plan->engine->counters;
    const struct request_policy *policy = &plan->engine->policy->requests;
    const struct request_limit *limit = check->limit;

    if (!limit)
        return &counters->throttle;
    if (UNLIKELY(plan->policy != plan->engine->policy)) {
        limit = request_policy_find(policy, limit->name);
        tier = tiers_find(&policy->tiers, tiers_name(&plan->policy->requests.tiers, tier));
        if (!limit || tier == NO_TIER)
            return limit ? &counters->limits[limit->position] : NULL;
    }
    *by_tier = counters->tiers[limit->position * policy->tiers.count + tier].counts;
    return &counters->limits[limit->position];
}

ALWAYS_INLINE void record_checks(const struct plan *plan, const struct planned_request *request,
                                 struct check_range checks, struct decision *decision,
                                 bool went_ahead)
{
    const struct limit_check *last_denied = NULL;

    for (size_t i = checks.first; i < checks.end; i++) {
        const struct limit_check *check = &plan->checks[i];
        const struct charge *charge = plan_charge(plan, check);
        uint64_t *by_tier = plan->engine->counters.tierless.counts;
        struct limit_counters *counters = counters_of(plan, check, request->tier, &by_tier);

        if (!counters)
            continue;
        counters->missing_key += check->lacks_key;
        if (!charge || charge->outcome.fits) {
            counters->allowed += went_ahead;
            by_tier[COUNT_ALLOWED] += went_ahead;
            continue;
        }
        counters->would_deny += charge->dry_run;
        counters->denied += !charge->dry_run;
        by_tier[charge->dry_run ? COUNT_WOULD_DENY : COUNT_DENIED]++;
        /* One denial, under however many of a limit's keys. */
        if (check->limit && check->limit->ban_after &&
            (!last_denied || last_denied->limit != check->limit))
            counters->bans += ban_if_earned(plan, request, check, decision);
        last_denied = check;
    }
}

ALWAYS_INLINE void record(const struct plan *plan, const struct planned_request *request,
                          struct check_range checks, struct decision *decision,
                          struct decision *verdict)
{
    struct engine_counters *counters = &plan->engine->counters;
    bool allowed = verdict->allowed;

    if (plan->is_peek || request->is_free)
        return;
    (*(allowed ? &counters->allowed : &counters->denied))++;
    if (decision->dry_run_rule)
        counters->would_deny += allowed;
    if (request->admission != ADMISSION_OPEN) {
        bool is_denied = request->admission == ADMISSION_DENIED;
        bool is_banned = request->admission == ADMISSION_BANNED;

        counters->by_deny_list += is_denied;
        counters->by_ban += is_banned;
        counters->dry_by_deny_list += is_denied && plan->policy->dry_run;
        counters->dry_by_ban += is_banned && plan->policy->dry_run;
    }
    if (!plan->transaction.only_looks)
        record_checks(plan, request, checks, decision, allowed);
    verdict->retry_after = MAX(verdict->retry_after, decision->retry_after);
}

static struct check_range checks_of(const struct planned_request *request)
{
    return (struct check_range){request->first_check, request->end_check};
}

NEVER_INLINE struct decision *reach_several(const struct plan *plan, struct decision *decisions)
{
    const struct planned_request *requests = plan->requests;
    struct decision *verdict = decisions;
    nanos delay = 0;

    for (size_t i = 0; i < plan->count; i++) {
        decide(plan, &requests[i], checks_of(&requests[i]), &decisions[i]);
        delay = MAX(delay, decisions[i].delay);
        if (is_tighter_decision(&decisions[i], verdict))
            verdict = &decisions[i];
    }
    verdict->delay = verdict->allowed ? delay : 0;
    for (size_t i = 0; i < plan->count; i++)
        record(plan, &requests[i], checks_of(&requests[i]), &decisions[i], verdict);
    return verdict;
}

/* The usual case of one request that meets one limit is compiled without the loops. */
struct decision *verdict_reach(const struct plan *plan, struct decision *restrict decisions)
{
    const struct check_range only = {0, 1};

    if (plan->count != 1 || plan->check_count != 1 || plan->checks->charge != 0 ||
        plan->requests->admission != ADMISSION_OPEN)
        return reach_several(plan, decisions);
    decide(plan, plan->requests, only, decisions);
    record(plan, plan->requests, only, decisions, decisions);
    return decisions;
}
