/* The engine's state. Only engine/ and its tests may include this. */
#pragma once

#include "engine/bans.h"
#include "engine/counters.h"
#include "engine/identify.h"
#include "engine/jwt_cache.h"
#include "engine/key.h"
#include "engine/key_spaces.h"
#include "engine/replica.h"
#include "engine/trial_usage.h"
#include "limit/timeline.h"

struct engine {
    struct policy *policy;
    struct store *store; /* decides: `memory`, or a fleet's */
    struct observer *observer;
    struct usage_meter *meter; /* or NULL, as in a replay */
    struct engine_counters counters;
    struct timeline timeline;
    struct trial_usage trial;
    struct memory_store memory;
    struct key_spaces key_spaces;
    struct customer_changes customers;
    struct bans bans;
    struct jwt_cache jwt_cache;
    struct replica replica;
    struct ban_listener replica_listener;
    struct worker *worker;
    uint64_t bans_earned;     /* each makes the prefetched plans stale */
    struct plan *spare_plans; /* which a remote store has finished with */
};

/* What planning a request works with. */
struct planner {
    struct subject subject; /* of the last request */
    struct engine *engine;
    struct plan *plan;
    const struct request *request;
    struct key_hasher hasher;
};

struct engine_context {
    struct planner planner;
    struct plan *plan; /* for the next batch; a remote store takes it away */
    struct plan *prefetched[MAX_PREFETCHED_REQUESTS]; /* made when first needed */
};

/* In the background if this may free it: a million customers take too long for the loop. */
void engine_release_policy(const struct engine *engine, struct policy *policy);

static inline struct moment engine_moment(const struct engine *engine, nanos now)
{
    return (struct moment){now, engine->timeline.moment.skew};
}
