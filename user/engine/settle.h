/* Issues tickets, and makes the changes that come after a decision. engine_settle is here too. */
#pragma once

#include "engine/plan.h"

/* For a batch that has been allowed and charged. Empty if it has nothing to settle. */
struct text settle_issue_ticket(struct plan *plan);

/* Makes a plan's reports and refunds, ahead of its transaction. */
void settle_adjustments(struct plan *plan);
