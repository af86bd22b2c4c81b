/* Whether a daemon should be given requests, for /readyz. */
#pragma once

#include "base/json.h"

/* As health_json, but failing too while a fleet's daemon has yet to hear from Redis or give up. */
json_t *readiness_json(const json_t *status);
