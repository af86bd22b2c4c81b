/*
 * Turns requests into decisions. This header is all that a protocol needs; engine/manage.h is for
 * whoever owns the engine. An engine lives as long as the daemon, across reloads.
 *
 * The engine holds what lasts: usage, bans and counters. All scratch memory is in a context, which
 * the caller owns. There are no locks, so for now one thread makes every call.
 */
#pragma once

#include "base/memory.h"
#include "engine/request.h"

struct engine;
struct engine_context;
struct policy;

/* Make one for each thread, and keep it. It may be freed while batches are pending. */
struct engine_context *engine_context_new(struct engine *engine);
/* One whose requests may give a JWT attribute's value in place of a token. */
struct engine_context *engine_context_for_operator(struct engine *engine);
void engine_context_free(struct engine_context *context);
DEFINE_CLEANUP(struct engine_context *, engine_context_free)

#define ENGINE_PENDING 1

/*
 * Decides at `now`, which comes from engine_now; one reading may serve several batches.
 *
 * Returns 0 with the decisions filled in, which the local store always does; it allocates only to
 * grow what it remembers.
 * Returns ENGINE_PENDING when a remote store answers later: the batch and its decisions must then
 * stay in place until `done` or engine_cancel. Batches may finish out of order, and a pending one
 * always ends in a decision.
 * Returns -EINVAL, with nothing charged, for a request that is the caller's mistake: an unknown
 * tier, an `ip` that is no address, a zero rate. The message is one line of printable ASCII.
 */
int engine_decide(struct engine_context *context, struct request_batch *batch, nanos now,
                  struct error *err);

/* Like engine_decide, but charges nothing, starts no block or ban, and is not counted. */
int engine_peek(struct engine_context *context, struct request_batch *batch, nanos now,
                struct error *err);

/*
 * For requests that are about to be decided one by one: plans them now and loads their usage, so
 * that their cache misses overlap. No decision changes. Each must be decided as it is and at this
 * `now`, before control returns to the event loop, or not at all.
 */
void engine_prefetch(struct engine_context *context, struct request *const *requests, size_t count,
                     nanos now);

/* The same for one request, but it only sets its `plan`, and leaves the loading to the caller. */
void engine_plan(struct engine_context *context, struct request *request, nanos now);

/* Makes sure that `done` is not called. Does nothing to a batch that is not pending. */
void engine_cancel(struct engine *engine, struct request_batch *batch);

/*
 * Settles a ticket: frees its slots, returns what `count` does not match, and replaces estimates by
 * real costs. Returns as engine_decide does. Only the request itself must stay while it is pending.
 */
int engine_settle(struct engine_context *context, struct settle_request *request, nanos now,
                  struct error *err);
void engine_cancel_settle(struct settle_request *request);

/* For a ticket that nobody is left to take, or none: frees its slots, and keeps its charges. */
void engine_abandon_ticket(struct engine *engine, struct text ticket);

/* Refills a throttle's bucket. */
void engine_forget_throttle(struct engine *engine, struct text key);

/* The engine's time: since the epoch, but it never steps back. */
nanos engine_now(struct engine *engine);

/* The policy in force, valid until control returns to the event loop. */
const struct policy *engine_policy(const struct engine *engine);
