#include "engine/costs.h"

#include <sys/param.h>

/* What a client is told to wait for room that open tickets hold, which may be freed at any time. */
#define TICKET_WAIT SECOND

bool costs_are_waived(const struct request_limit *limit, const struct values *values)
{
    for (size_t reading = 0; reading <= values->other_path_count; reading++) {
        const struct cost_rule *rule = costs_find(&limit->costs, values, reading);

        if (rule->slot != NO_SLOT || rule->units > 0)
            return false;
    }
    return true;
}

/* Without the attribute, the request's cost is the estimate. */
static int read_rule(const struct cost_rule *rule, const struct subject *subject,
                     const struct request *request, uint64_t *cost, struct error *err)
{
    struct text value = rule->slot == NO_SLOT ? TEXT("") : values_get(&subject->values, rule->slot);

    if (value.length > 0 && request_parse_cost(value, cost, err) == 0)
        return 0;
    *cost = rule->slot == NO_SLOT ? rule->units : request->cost;
    /* A proxy fails open on an error, so a client must not be able to cause one. */
    if (value.length == 0 || subject->slots->declared & SLOT_BIT(rule->slot))
        return 0;
    return fail(err, -EINVAL, "%s is a cost, and must be a whole number from 0 to 10^15",
                subject->slots->names[rule->slot]);
}

/* Of the dearest reading of the path, or a client could dress a request up as a cheaper one. */
int costs_of_check(const struct subject *subject, const struct request *request,
                   struct limit_check *check, uint64_t *cost, struct error *err)
{
    const struct request_limit *limit = check->limit;

    check->cost_slot = NO_SLOT;
    *cost = limit->is_in_flight ? request->mode != REQUEST_REPORT : request->cost;
    for (size_t reading = 0; limit->costs.count > 0 && reading <= subject->values.other_path_count;
         reading++) {
        const struct cost_rule *rule = costs_find(&limit->costs, &subject->values, reading);
        uint64_t units;

        TRY(read_rule(rule, subject, request, &units, err));
        *cost = reading > 0 ? MAX(*cost, units) : units;
        if (rule->slot != NO_SLOT)
            check->cost_slot = (int8_t)rule->slot;
    }
    if (request->cost == 0)
        *cost = 0;
    return 0;
}

static void add_adjustment(struct plan *plan, const struct charge *charge, int64_t change)
{
    *APPEND(plan->adjustments, plan->adjustment_count) =
        (struct adjustment){charge->id, charge->key, *charge->allowance, change, .at = NEVER};
}

int costs_apply(struct plan *plan, const struct request *request, struct error *err)
{
    const struct planned_request *planned = &plan->requests[plan->count - 1];

    if (!EXCHANGE(plan->has_costs, true))
        plan->adjustment_count = plan->metered_count = plan->metered_keys.length = 0;
    for (size_t i = planned->first_check; i < planned->end_check; i++) {
        struct limit_check *check = &plan->checks[i];
        uint64_t cost = request->cost;
        bool has_ticket = check->limit && check->limit->has_ticket;

        if (!(check->limit || check->replaces_limits) || check->charge == NO_CHARGE)
            continue;
        if (check->limit)
            TRY(costs_of_check(plan->subject, request, check, &cost, err));
        plan->has_tickets |= has_ticket;

        struct charge *charge = &plan->transaction.charges[check->charge];
        for (const struct charge *last = charge + check->has_rollback; charge <= last; charge++) {
            charge->cost += (planned->is_free ? 0 : cost) - request->cost;
            charge->has_ticket = has_ticket;
            if (planned->is_free && !check->is_shared)
                charge->kind = CHARGE_LOOKS;
            else if (!planned->is_free)
                charge->kind = CHARGE_TAKES;
            if (request->mode != REQUEST_CHECK && cost > 0)
                add_adjustment(plan, charge,
                               request->mode == REQUEST_REFUND ? -(int64_t)cost : (int64_t)cost);
        }
    }
    return 0;
}

/* Where success is refunded, a full limit is usually full of open tickets. */
static bool needs_guard(const struct request_limit *limit)
{
    return limit->costs.counted &&
           (limit->block || limit->ban_after || !costs_count_status(&limit->costs, 200));
}

static void add_guard(struct plan *plan, struct limit_check *check)
{
    struct charge *guard = plan_append_charge(plan);
    struct charge *charge = &plan->transaction.charges[check->charge];

    check->guard = (uint32_t)(guard - plan->transaction.charges);
    *guard = *charge;
    guard->id = guard_id(charge->id);
    guard->kind = MAX(guard->kind, CHARGE_TESTS);
    charge->block = 0;
}

/* What takes nothing is still refused when nothing is left. CL.THROTTLE keeps redis-cell's way. */
void costs_finish(struct plan *plan)
{
    for (size_t i = 0; i < plan->check_count; i++) {
        struct limit_check *check = &plan->checks[i];
        const struct request_limit *limit = check->limit;

        check->guard = NO_CHARGE;
        if (!(limit || check->replaces_limits) || check->charge == NO_CHARGE || check->is_shared)
            continue;

        struct charge *charge = &plan->transaction.charges[check->charge];
        if (charge->cost == 0) {
            charge->cost = 1;
            charge->kind = MAX(charge->kind, CHARGE_TESTS);
        }
        if (limit && needs_guard(limit))
            add_guard(plan, check);
    }
}

static void review_guard(struct outcome *outcome, const struct outcome *guard)
{
    if (guard->fits) {
        outcome->is_assumed = !outcome->fits;
        outcome->wait = MIN(outcome->wait, TICKET_WAIT);
        return;
    }
    outcome->fits = false;
    outcome->wait = MAX(outcome->wait, guard->wait);
    outcome->reset = MAX(outcome->reset, guard->reset);
    outcome->remaining = MIN(outcome->remaining, guard->remaining);
}

void costs_review(struct plan *plan)
{
    struct charge *charges = plan->transaction.charges;

    for (const struct limit_check *check = plan->checks; check < plan->checks + plan->check_count;
         check++) {
        if (!check->limit || check->charge == NO_CHARGE)
            continue;

        struct outcome *outcome = &charges[check->charge].outcome;
        if (check->guard != NO_CHARGE)
            review_guard(outcome, &charges[check->guard].outcome);
        if (check->limit->is_in_flight && !check->limit->block && outcome->wait != NEVER)
            outcome->wait = MIN(outcome->wait, TICKET_WAIT);
    }
}
