/* What the owner of an engine, the daemon or a replay, does with it besides deciding. */
#pragma once

#include "base/worker.h"
#include "engine/bans.h"
#include "engine/counters.h"
#include "engine/observer.h"
#include "engine/tier_changes.h"
#include "limit/timeline.h"
#include "store/memory.h"
#include "store/meter.h"

/* Holds the policy. */
struct engine *engine_new(struct policy *policy);
/* No batch may be pending in the store. */
void engine_free(struct engine *engine);
DEFINE_CLEANUP(struct engine *, engine_free)

/* Usage, counters, bans and changes of tier carry over. */
void engine_use_policy(struct engine *engine, struct policy *policy, nanos now);
/* The policy is on trial until `ends`, or with 0 it is not. Holds `rollback`, which may be NULL. */
void engine_use_trial(struct engine *engine, nanos ends, struct policy *rollback);
/* Decides in another store, or with NULL in its own memory again. */
void engine_use_store(struct engine *engine, struct store *store);
/* Frees old policies on this thread. */
void engine_use_worker(struct engine *engine, struct worker *worker);
/* Records the usage of metered limits there, from now on. */
void engine_use_meter(struct engine *engine, struct usage_meter *meter);
/* There is one observer at most; NULL removes it. */
void engine_use_observer(struct engine *engine, struct observer *observer);

/* Frees a slice of what has expired. Call it several times a second. */
void engine_sweep(struct engine *engine, nanos now);

/* Parts that have an interface of their own. They stay in place for the engine's life. */
struct bans *engine_bans(struct engine *engine);
struct tier_changes *engine_tier_changes(struct engine *engine);
struct memory_store *engine_memory(struct engine *engine);
struct timeline *engine_timeline(struct engine *engine);

/* Valid until the next policy. */
const struct engine_counters *engine_counters(const struct engine *engine);

/* Works out who a request is from, as deciding would. */
int engine_identify(const struct engine *engine, const struct request *request,
                    struct subject *subject, struct error *err);
/* Drops a key's usage and block. */
void engine_forget_key(struct engine *engine, const struct key *key);
/* Forgets the denials that count toward banning an address. */
void engine_forget_denials(struct engine *engine, ip_address address);
