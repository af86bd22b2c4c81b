#include "serve/pool.h"

#include <event2/event.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/memory.h"

/* A connection weighs 1 for every 5 KiB that it costs while idle. */
#define MAX_WEIGHT 65536
/* Left for state files, reloads, the control socket, BPF objects and the store's connections. */
#define RESERVED_DESCRIPTORS 256
#define MEMORY_BUDGET ((size_t)128 << 20)

static size_t raise_descriptor_limit(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    return MIN(limit.rlim_max - MIN(RESERVED_DESCRIPTORS, limit.rlim_max / 2), MAX_WEIGHT);
}

struct pool *pool_new(struct event_base *base, struct engine *engine)
{
    struct pool *pool = xcalloc(1, sizeof(*pool));

    pool->base = base;
    pool->engine = engine;
    pool->context = engine_context_new(engine);
    pool->capacity = raise_descriptor_limit();
    for (size_t i = 0; i < COUNT_OF(pool->by_age); i++)
        TAILQ_INIT(&pool->by_age[i]);
    for (size_t i = 0; i < COUNT_OF(pool->by_size); i++)
        TAILQ_INIT(&pool->by_size[i]);
    return pool;
}

void pool_free(struct pool *pool)
{
    if (pool->ticker)
        event_free(pool->ticker);
    free(pool->spare_decision);
    free(pool->looks);
    engine_context_free(pool->context);
    free(pool);
}

bool pool_has_room(const struct pool *pool, size_t weight)
{
    return pool_count(pool) < pool->capacity && pool->weight + weight <= MAX_WEIGHT;
}

void pool_add(struct pool *pool, struct pool_entry *entry, size_t weight)
{
    pool->weight += entry->weight = weight;
    pool->counts[entry->is_authorized]++;
    TAILQ_INSERT_TAIL(&pool->by_age[entry->is_authorized], entry, by_age);
}

static void unlink_by_age(struct pool *pool, struct pool_entry *entry)
{
    pool->weight -= entry->weight;
    pool->counts[entry->is_authorized]--;
    TAILQ_REMOVE(&pool->by_age[entry->is_authorized], entry, by_age);
}

void pool_remove(struct pool *pool, struct pool_entry *entry)
{
    pool_set_footprint(pool, entry, 0);
    unlink_by_age(pool, entry);
}

void pool_touch(struct pool *pool, struct pool_entry *entry, bool is_authorized)
{
    if (entry->is_authorized == is_authorized && !TAILQ_NEXT(entry, by_age))
        return;
    unlink_by_age(pool, entry);
    entry->is_authorized = is_authorized;
    pool_add(pool, entry, entry->weight);
}

/* NULL for a footprint of 0. */
static struct pool_queue *size_class(struct pool *pool, size_t footprint)
{
    return footprint ? &pool->by_size[63 - __builtin_clzll(footprint)] : NULL;
}

void pool_set_footprint(struct pool *pool, struct pool_entry *entry, size_t footprint)
{
    struct pool_queue *from = size_class(pool, entry->footprint), *to = size_class(pool, footprint);

    pool->footprint += footprint - EXCHANGE(entry->footprint, footprint);
    if (from && from != to)
        TAILQ_REMOVE(from, entry, by_size);
    if (to && from != to)
        TAILQ_INSERT_TAIL(to, entry, by_size);
}

/*
 * The unauthorized go first, so that many silent connections cannot push out the proxies. But they
 * keep a quarter of the pool, or each new connection would be evicted by the next before it spoke.
 */
struct pool_entry *pool_descriptor_victim(const struct pool *pool)
{
    return TAILQ_FIRST(&pool->by_age[pool->counts[false] <= pool_count(pool) / 4]);
}

/* Of those that hold about the most, the one that has held it longest. */
struct pool_entry *pool_memory_victim(struct pool *pool)
{
    if (pool->footprint <= MEMORY_BUDGET)
        return NULL;

    struct pool_queue *largest = size_class(pool, pool->footprint);
    while (TAILQ_EMPTY(largest))
        largest--;
    return TAILQ_FIRST(largest);
}
