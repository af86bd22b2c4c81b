/* Makes a batch's plan: applies the lists, bans and matches, and gives each limit its charge. */
#pragma once

#include "engine/plan.h"

struct planner;

/* Set the plan's `weight` first. */
int plan_build(struct planner *planner, struct plan *plan, const struct request_batch *batch,
               nanos now, struct error *err);
void plan_free(struct plan *plan);
