/* Follows an engine's decisions: exact counts by limit and tier, and from a sample of them the
 * heaviest keys, the offenders and the time that deciding takes. */
#pragma once

#include "engine/state.h"

struct request_watch;

/* It observes the engine until it is freed. Its times are on the monotonic clock. */
struct request_watch *request_watch_new(struct engine *engine, nanos now);
void request_watch_free(struct request_watch *watch);

/* Forgets the counts of limits and tiers that the engine's policy no longer has. */
void request_watch_prune(struct request_watch *watch);

/* Call it about once a second: it fits the sampling to the traffic. */
void request_watch_tick(struct request_watch *watch, nanos now);

/* Adds "requests_by_tier" and "latency" to a status. */
void request_watch_status(const struct request_watch *watch, json_t *status);

/* Adds "keys", and appends to "offenders" and "violations". */
void request_watch_report(struct request_watch *watch, size_t most, json_t *report, nanos now);
