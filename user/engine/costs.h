/*
 * Amends a plan whose charges are not simply their requests' costs: for looks, reports and refunds,
 * and for limits with `cost`, `count` or `in_flight`.
 *
 * A limit with `count` charges first and refunds later, so a crowd of good requests can fill it for
 * a moment. That must not block or ban them. Such a limit therefore has a guard: a second usage
 * that only settlements charge, and that alone starts blocks and earns bans.
 */
#pragma once

#include "engine/plan.h"

static inline uint64_t guard_id(uint64_t id)
{
    return hash_join(id, 3);
}

/* Whether the limit's `cost` is a written 0, under every reading of the path. */
bool costs_are_waived(const struct request_limit *limit, const struct values *values);

/* What a request costs under one of its checks. Sets the check's `cost_slot`. */
int costs_of_check(const struct subject *subject, const struct request *request,
                   struct limit_check *check, uint64_t *cost, struct error *err);

/* For the request that has just been planned, while its subject is at hand. */
int costs_apply(struct plan *plan, const struct request *request, struct error *err);

/* After the last request. */
void costs_finish(struct plan *plan);

/* Once the store has decided a plan with tickets: makes each check's outcome the one to report. */
void costs_review(struct plan *plan);
