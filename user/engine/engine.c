#include "engine/engine.h"

#include <sys/param.h>

#include "engine/costs.h"
#include "engine/internal.h"
#include "engine/issue.h"
#include "engine/manage.h"
#include "engine/metering.h"
#include "engine/planner.h"
#include "engine/verdict.h"
#include "store/prefetch.h"

/* The usage of more would not stay in the cache until it is needed. */
enum { MAX_PREFETCHED_CHARGES = 1024 };

NEVER_INLINE struct decision *reach_with_ticket(struct plan *plan, struct decision *decisions)
{
    costs_review(plan);

    struct decision *verdict = verdict_reach(plan, decisions);
    if (verdict->allowed && !plan->transaction.only_looks)
        verdict->ticket = issue_ticket(plan);
    return verdict;
}

static inline const struct decision *conclude(struct plan *plan, struct decision *decisions)
{
    struct decision *verdict = UNLIKELY(plan->has_tickets) ? reach_with_ticket(plan, decisions)
                                                           : verdict_reach(plan, decisions);
    struct observer *observer = plan->engine->observer;

    if (UNLIKELY(plan->has_costs) && !plan->is_peek)
        metering_record(plan, verdict->allowed);
    if (observer && !plan->is_peek)
        observer->decided(observer, plan, verdict);
    return verdict;
}

/* A cancelled batch has been charged all the same, so it is counted too. */
static void on_answer(struct transaction *transaction)
{
    struct plan *plan = (struct plan *)transaction;
    struct engine *engine = plan->engine;
    struct request_batch *batch = plan->batch;
    struct decision unwanted[BATCH_MAX_REQUESTS];
    const struct decision *verdict = conclude(plan, batch ? batch->decisions : unwanted);

    if (batch) {
        batch->verdict = verdict;
        batch->is_pending = false;
        batch->done(batch);
    } else {
        engine_abandon_ticket(engine, verdict->ticket);
    }
    engine_release_policy(engine, plan->policy);
    engine_release_policy(engine, plan->rollback);
    plan->next_spare = EXCHANGE(engine->spare_plans, plan);
}

static struct plan *take_plan(struct engine *engine)
{
    if (engine->spare_plans)
        return EXCHANGE(engine->spare_plans, engine->spare_plans->next_spare);

    struct plan *plan = xcalloc(1, sizeof *plan);
    plan->engine = engine;
    plan->transaction.done = on_answer;
    return plan;
}

struct engine_context *engine_context_new(struct engine *engine)
{
    struct engine_context *context = xcalloc(1, sizeof *context);

    context->planner.engine = engine;
    context->plan = take_plan(engine);
    context->planner.subject.jwt_cache = &engine->jwt_cache;
    return context;
}

struct engine_context *engine_context_for_operator(struct engine *engine)
{
    struct engine_context *context = engine_context_new(engine);

    context->planner.subject.jwt_cache = NULL;
    return context;
}

void engine_context_free(struct engine_context *context)
{
    plan_free(context->plan);
    for (size_t i = 0; i < MAX_PREFETCHED_REQUESTS && context->prefetched[i]; i++)
        plan_free(context->prefetched[i]);
    subject_clear(&context->planner.subject);
    free(context);
}

ALWAYS_INLINE int build_plan(struct engine_context *context, struct plan *plan,
                             const struct request_batch *batch, nanos now, struct error *err)
{
    struct observer *observer = context->planner.engine->observer;

    plan->weight = observer ? observer_draw(observer) : 0;
    return plan_build(&context->planner, plan, batch, now, err);
}

/* NULL if there is none, or if a later prefetch or a ban has made it stale. */
static inline struct plan *prefetched_plan(const struct request_batch *batch)
{
    struct plan *plan = batch->count == 1 ? batch->requests->plan : NULL;

    if (!plan || plan->prefetched_for != batch->requests ||
        plan->bans_earned != plan->engine->bans_earned)
        return NULL;
    plan->prefetched_for = NULL;
    return plan;
}

ALWAYS_INLINE int submit(struct engine_context *context, struct request_batch *batch, bool is_peek,
                         nanos now, struct error *err)
{
    struct engine *engine = context->planner.engine;
    struct plan *plan = batch->plan = prefetched_plan(batch) ?: context->plan;
    struct store *store = engine->store;

    batch->is_pending = false;
    if (plan == context->plan)
        TRY(build_plan(context, plan, batch, now, err));
    plan->is_peek = is_peek;
    plan->transaction.is_refused = plan->transaction.only_looks && !is_peek;
    plan->transaction.only_looks |= is_peek;
    if (UNLIKELY(plan->has_costs) && plan->adjustment_count > 0 && !is_peek)
        store->settle(store, &(struct settlement){plan->adjustments, plan->adjustment_count,
                                                  .moment = plan->transaction.moment});
    if (plan->transaction.count == 0 || store->transact(store, &plan->transaction) == 0) {
        batch->verdict = conclude(plan, batch->decisions);
        return 0;
    }
    policy_hold(plan->policy);
    plan->rollback = engine->trial.rollback ? policy_hold(engine->trial.rollback) : NULL;
    plan->batch = batch;
    batch->is_pending = true;
    context->plan = take_plan(engine);
    return ENGINE_PENDING;
}

int engine_decide(struct engine_context *context, struct request_batch *batch, nanos now,
                  struct error *err)
{
    return submit(context, batch, false, now, err);
}

int engine_peek(struct engine_context *context, struct request_batch *batch, nanos now,
                struct error *err)
{
    return submit(context, batch, true, now, err);
}

/* NULL if the request is bad. */
ALWAYS_INLINE struct plan *plan_ahead(struct engine_context *context, size_t index,
                                      struct request *request, nanos now)
{
    struct engine *engine = context->planner.engine;
    struct plan *plan = context->prefetched[index] =
        context->prefetched[index] ?: take_plan(engine);
    struct request_batch batch = {.requests = request, .count = 1};
    struct error ignored;

    plan->prefetched_for = NULL;
    if (build_plan(context, plan, &batch, now, &ignored) < 0)
        return NULL;
    request->plan = plan;
    plan->prefetched_for = request;
    plan->bans_earned = engine->bans_earned;
    return plan;
}

void engine_plan(struct engine_context *context, struct request *request, nanos now)
{
    if (context->planner.engine->store == &context->planner.engine->memory.store)
        plan_ahead(context, 0, request, now);
}

void engine_prefetch(struct engine_context *context, struct request *const *requests, size_t count,
                     nanos now)
{
    struct engine *engine = context->planner.engine;
    struct prefetcher prefetcher = {.map = &engine->memory.entries.map};

    if (engine->store != &engine->memory.store)
        return;
    for (size_t i = 0;
         i < MIN(count, MAX_PREFETCHED_REQUESTS) && prefetcher.count < MAX_PREFETCHED_CHARGES;
         i++) {
        struct plan *plan = plan_ahead(context, i, requests[i], now);

        if (plan)
            prefetcher_add(&prefetcher, &plan->transaction);
    }
    prefetcher_finish(&prefetcher);
}

void engine_cancel(struct engine *engine, struct request_batch *batch)
{
    if (EXCHANGE(batch->is_pending, false))
        batch->plan->batch = NULL;
}

const struct policy *engine_policy(const struct engine *engine)
{
    return engine->policy;
}

nanos engine_now(struct engine *engine)
{
    return timeline_read(&engine->timeline);
}

void engine_forget_throttle(struct engine *engine, struct text key)
{
    engine_forget_key(engine, &(struct key){.text = key});
}
