/* The daemon's status, as Prometheus and health checks read it. */
#pragma once

#include "base/json.h"

/* In the text exposition format; the caller frees it. Every label's value is a name from the
 * policy or from the program, so no client can add a series. It rearranges `status`. */
char *metrics_text(json_t *status);

/* {"status": "ok", "degraded" or "failing", "problems": [...]}, in words that anyone may see. */
json_t *health_json(const json_t *status);
