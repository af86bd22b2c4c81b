/* Top-ups: more of one limit for one customer, until the limit's present period ends. */
#pragma once

#include "engine/customer_admin.h"

/* Takes amount, idempotency_key and perhaps limit, and describes the credit in `result`. One with a
 * key that is known is only described. An error starts with its field. */
int credit_give(struct engine *engine, struct customer_name *name, const json_t *fields,
                json_t *result, struct error *err);

/* Those that count now. */
json_t *credits_json(struct engine *engine, struct customer_name *name);
