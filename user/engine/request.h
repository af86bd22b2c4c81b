/* The engine's input and output: requests, batches and decisions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "policy/requests/allowance.h"

/* Past these, engine_decide refuses the request with a message that names the bound. */
#define REQUEST_MAX_ATTRIBUTES 64
#define REQUEST_MAX_VALUE 65536
#define REQUEST_MAX_COST 1000000000000000ULL /* exact in a double, so in JSON and Lua too */
#define BATCH_MAX_REQUESTS 64

/* engine_prefetch passes over any more. */
#define MAX_PREFETCHED_REQUESTS 32

/* Of a ticket for 64 limits; one for a single limit has about 110. */
#define TICKET_MAX_LENGTH 10240

/* How many other limits a decision names at most. */
#define MAX_NEAR_LIMITS 7

struct attribute {
    struct text name;
    struct text value;
};

/* A token bucket that the caller describes itself, outside the policy. */
struct throttle {
    struct text key;
    uint64_t burst; /* CL.THROTTLE's max_burst + 1 */
    uint64_t count;
    nanos period;
    /* A sliding window in place of the policy's limits, whose lists and bans still hold. The caller
     * vouches for its numbers. */
    bool replaces_limits;
};

/* The last two are for callers that cannot keep a ticket. Their decision is that of a look. */
enum request_mode {
    REQUEST_CHECK,
    REQUEST_REPORT, /* the cost has been used, so it is charged even past the limit */
    REQUEST_REFUND, /* the cost is taken off the latest charges; under in_flight, one slot */
};

/*
 * Attributes go in as they arrived, with only the protocol's own encoding undone. The engine gives
 * each its canonical form: `ip` may have brackets or a port, `path` is a raw request target with
 * its query, a token may start with "Bearer ". An empty value is a missing one, and a name that the
 * policy does not use is ignored. One that it uses must not come twice.
 *
 * An attribute named `tier` is the caller's word on the tier: only a listener for trusted
 * applications passes one.
 */
struct request {
    const struct attribute *attributes;
    size_t attribute_count;
    uint64_t cost;                   /* 1 for a plain request; 0 only looks */
    nanos max_wait;                  /* deny what a leaky bucket would delay longer; or NEVER */
    const struct throttle *throttle; /* if set, this bucket alone decides */
    struct plan *plan;               /* set by engine_prefetch; otherwise NULL */
    enum request_mode mode;
    /* Pass over a limit whose key it lacks, rather than share one allowance with all such. */
    bool needs_whole_key;
};

/* What a client is told of a limit beside the decisive one. The fields are a decision's. */
struct near_limit {
    const char *rule;
    uint64_t remaining, quota;
    nanos window, reset;
};

/* Describes the limit with the longest wait or, when allowed, the one with the least remaining. */
struct decision {
    bool allowed;
    /*
     * The limit's name, "deny" or "ban" for a refused address, "throttle" for a throttle, or NULL
     * when nothing applies. Safe in a header or a JSON string as it is. A reload frees it: use or
     * copy it before returning to the event loop.
     */
    const char *rule;
    const char *dry_run_rule; /* what would have refused an allowed request, or NULL */

    bool has_limit; /* whether the next six mean anything: without it, send no RateLimit headers */
    uint64_t limit; /* N, or a bucket's burst */
    uint64_t remaining;
    uint64_t quota; /* RateLimit-Policy: q=quota;w=window */
    nanos window;   /* 0 for requests in flight */
    nanos reset;    /* from now until the allowance is whole again */
    nanos reset_at; /* the same moment on the wall clock, since the epoch */

    nanos retry_after; /* allowed: 0. Denied: above 0, or NEVER when waiting cannot help */
    nanos delay;       /* allowed by a leaky bucket: how long until the request's turn */

    /* For engine_settle, or empty. It is URL-safe ASCII, and lasts as long as the batch's `plan`.
     */
    struct text ticket;

    /* For decision_near_limits, which reads one of these. */
    const struct plan *plan;
    const struct near_limit *near; /* ends with a NULL rule */
};

/* The other limits that are at least half used. Valid as long as the batch's `plan`. */
size_t decision_near_limits(const struct decision *decision,
                            struct near_limit near[MAX_NEAR_LIMITS]);

struct plan;

/* One or more requests that are decided together: all are charged, or none is. */
struct request_batch {
    const struct request *requests; /* read during engine_decide only */
    size_t count;
    /*
     * Room for `count` answers. Each is that request's own verdict, so one may say "allowed"
     * though another was denied and nothing was charged.
     */
    struct decision *decisions;
    /* Called once, from the event loop, if engine_decide returned ENGINE_PENDING. */
    void (*done)(struct request_batch *batch);
    void *context; /* the caller's */

    /* The engine sets the rest. */
    const struct decision *verdict; /* the one of `decisions` that stands for them all */
    struct plan *plan; /* the details, until the engine's context is used again or `done` returns */
    bool is_pending;
};

enum settle_result {
    SETTLE_DONE,
    SETTLE_REPEATED,   /* or too late; nothing has changed */
    SETTLE_FORGED,     /* or from a daemon that shares no store with this one */
    SETTLE_UNVERIFIED, /* Redis is away, and this daemon has yet to get the key from it */
};

/* How a request with a ticket has ended. */
struct settle_request {
    struct text ticket;
    /* `status`, and real costs by their attribute's name, or as `cost` for whichever has none. */
    const struct attribute *attributes;
    size_t attribute_count;
    /* Called once, from the event loop, if engine_settle returned ENGINE_PENDING. */
    void (*done)(struct settle_request *request);
    void *context; /* the caller's */

    /* The engine sets the rest. */
    enum settle_result result;
    struct settling *pending;
};

/* What to tell the caller of a result that is an error; otherwise NULL. */
const char *settle_result_error(enum settle_result result);

/* Whole seconds, rounded up: how every protocol reports a time. Not for NEVER. */
static inline int64_t seconds_up(nanos time)
{
    return time / SECOND + (time % SECOND > 0);
}

/* Reads a cost as callers write it in a query or a command: a whole number, 0 to the maximum. */
int request_parse_cost(struct text text, uint64_t *cost, struct error *err);
int request_fail_cost(struct error *err);
