/*
 * The last usage that this daemon has seen in Redis, kept in the engine's memory store. Running a
 * transaction on it gives the counts and waits that go with Redis's verdict, which would cost Redis
 * dearly to work out. It also decides while Redis is away, and refills a Redis that has lost data.
 */
#pragma once

#include "limit/timeline.h"
#include "store/memory.h"
#include "store/redis/operation.h"

/* What refunds that Redis has yet to make have taken off a key's cached usage. */
struct early_refunds {
    struct map_item item;
    uint64_t amount;
    nanos charged_at, until; /* on the timeline: the oldest charge, and when none counts any more */
};

struct cache {
    struct memory_store *memory;
    struct timeline *timeline;
    nanos skew; /* the timeline less Redis's clock */
    struct map early_refunds;
};

/* As of the timeline's last reading. */
static inline struct moment cache_moment(const struct cache *cache)
{
    return (struct moment){cache->timeline->moment.now, cache->skew};
}

static inline struct entry *cache_find(const struct cache *cache, uint64_t id)
{
    return map_find(&cache->memory->entries.map, id);
}

static inline nanos cache_block_left(const struct cache *cache, uint64_t id)
{
    return memory_store_block_left(cache->memory, id, cache_moment(cache).now);
}

/* Makes an adjustment, dated on the timeline. Returns how much it took off the usage. */
uint64_t cache_adjust(struct cache *cache, const struct adjustment *adjustment);

/*
 * Notes that `amount` of a refund for Redis is already off the cached usage. If Redis were restored
 * without it, the refund would count twice. The note lasts until Redis next answers for the key.
 */
void cache_note_refund(struct cache *cache, const struct adjustment *refund, uint64_t amount);
void cache_forget_refunds(struct cache *cache, uint64_t id);

/* Those noted, with an amount of 0 if none counts at this time. */
struct early_refunds cache_early_refunds(const struct cache *cache, uint64_t id, nanos time);

/* Copies an answer's records in. Returns false, having copied the others, if one is damaged. */
bool cache_update(struct cache *cache, const struct operation *op);

/* Fills in the transaction's outcomes. */
void cache_transact(struct cache *cache, const struct transaction *transaction, bool only_looks);
