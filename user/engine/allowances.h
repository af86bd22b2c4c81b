/* Where each of one client's limits stands now, whatever requests they match. */
#pragma once

#include "base/json.h"
#include "engine/normalise.h"

struct engine;

/* Appends to `array` each limit, or the `only` one, whose whole key the subject has and that tells
 * it from others. Calls `done` once they are complete, now or from the event loop. */
void allowances_describe(struct engine *engine, struct subject *subject,
                         const struct request_limit *only, json_t *array,
                         void (*done)(void *context), void *context);
