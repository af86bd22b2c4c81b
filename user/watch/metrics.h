/* The daemon's status, as Prometheus reads it. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "engine/engine.h"

/* In the text exposition format. Every label's value is a name from the policy or from the
 * program, so no client can add a series. It rearranges `status`. */
void metrics_write(struct buffer *out, json_t *status, const struct engine *engine);
