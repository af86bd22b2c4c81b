/* `listen.api`: turns HTTP calls into the control socket's commands, and their results into
 * replies. contrib/openapi/rateweir.yaml describes the calls. */
#pragma once

#include "base/json.h"

/* With a negative code, `err` says why. A message that starts with "FIELD: " is about that field.
 */
typedef void api_done(void *context, int code, const struct error *err, json_t *result);

/* Runs a command, and calls `done` once, now or later. */
typedef void api_runner(void *owner, json_t *command, api_done *done, void *context);

void api_use(api_runner *run, void *owner);

/* Adds "api": how many calls have had each outcome. */
void api_status(json_t *status);
