/*
 * What the connections of all listeners share: the event loop, the engine, and a budget of
 * descriptors and memory. The pool only keeps the accounts and picks which connection to evict when
 * a budget runs short; connection.c closes it.
 */
#pragma once

#include <sys/queue.h>

#include "base/log.h"
#include "engine/engine.h"
#include "policy/policy.h"

/* The pool's part of a connection. */
struct pool_entry {
    TAILQ_ENTRY(pool_entry) by_age, by_size;
    size_t weight;      /* against the limit on connections: 1, or more if it is large while idle */
    size_t footprint;   /* bytes held for unfinished requests and unsent replies */
    bool is_authorized; /* has made a request with the token, or needed none */
};

TAILQ_HEAD(pool_queue, pool_entry);

struct pool {
    struct event_base *base;
    struct engine *engine;
    struct engine_context *context;
    struct worker *handshakes; /* runs those of TLS */
    nanos now;                 /* the engine's time, read once an event */

    /* Indexed by `is_authorized`, each with the longest idle first. */
    struct pool_queue by_age[2];
    size_t counts[2];
    struct pool_queue by_size[64]; /* indexed by the logarithm of the footprint */
    size_t capacity;               /* in descriptors */
    size_t weight, footprint;      /* of all entries */

    uint64_t evicted, failed_handshakes;
    uint64_t unauthorized;   /* requests without the right token */
    nanos last_unauthorized; /* on the monotonic clock */
    struct log_throttle eviction_log;

    struct event *ticker;                    /* connection.c's */
    struct pending_decision *spare_decision; /* decide.c's */
    struct looks *looks;                     /* grpc/ratelimit.c's */
};

/* Raises the process's soft limit on descriptors to the hard one. */
struct pool *pool_new(struct event_base *base, struct engine *engine);
/* It must be empty: see connections_drain. */
void pool_free(struct pool *pool);

static inline void pool_read_clock(struct pool *pool)
{
    pool->now = engine_now(pool->engine);
}

/* Valid until control returns to the event loop. */
static inline const struct listen_policy *pool_settings(const struct pool *pool)
{
    return &engine_policy(pool->engine)->listen;
}

static inline size_t pool_count(const struct pool *pool)
{
    return pool->counts[false] + pool->counts[true];
}

bool pool_has_room(const struct pool *pool, size_t weight);
void pool_add(struct pool *pool, struct pool_entry *entry, size_t weight);
void pool_remove(struct pool *pool, struct pool_entry *entry);
/* Makes it the most recently used of the authorized entries, or of the others. */
void pool_touch(struct pool *pool, struct pool_entry *entry, bool is_authorized);
void pool_set_footprint(struct pool *pool, struct pool_entry *entry, size_t footprint);

/* Whom to evict for a descriptor; NULL if there is nobody. */
struct pool_entry *pool_descriptor_victim(const struct pool *pool);
/* Whom to evict for memory; NULL while the budget is kept. */
struct pool_entry *pool_memory_victim(struct pool *pool);
