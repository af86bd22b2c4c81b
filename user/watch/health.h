/* The daemon's status, as health checks read it. */
#pragma once

#include "base/json.h"

/* {"status": "ok", "degraded" or "failing", "problems": [...]}, in words that anyone may see. */
json_t *health_json(const json_t *status);

/* The same, but failing too while a fleet's daemon has yet to hear from Redis or give up. */
json_t *readiness_json(const json_t *status);
