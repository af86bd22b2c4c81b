/* Issues the ticket of a batch that has been allowed and charged. */
#pragma once

#include "engine/plan.h"

/* Empty if it has nothing to settle. */
struct text issue_ticket(struct plan *plan);
