/* Samples an engine's decisions, for the heaviest keys, the offenders and the time that deciding
 * takes. */
#pragma once

#include "engine/engine.h"
#include "engine/manage.h"

struct request_watch;

/* It observes the engine until it is freed. Its times are on the monotonic clock. */
struct request_watch *request_watch_new(struct engine *engine, nanos now);
void request_watch_free(struct request_watch *watch);

/* Call it about once a second: it fits the sampling to the traffic. */
void request_watch_tick(struct request_watch *watch, nanos now);

/* Adds "latency" to a status. */
void request_watch_status(const struct request_watch *watch, json_t *status);

/* Adds "keys", and appends to "offenders" and "violations". */
void request_watch_report(struct request_watch *watch, size_t most, json_t *report, nanos now);
