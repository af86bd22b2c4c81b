/*
 * A hash table of fixed-size items under well-mixed 64-bit ids, for millions of items on a thread
 * that must not stall: it grows and shrinks one bucket at a time (linear hashing).
 *
 * Items lie packed in slots 0 to count - 1, at 8 bytes of overhead each. Adding keeps every item's
 * slot but may move them all in memory; removing moves the last item into the hole.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/compiler.h"

#define PREFETCH_LAG 2

/* The first member of every item. */
struct map_item {
    uint64_t id;
    uint32_t next; /* the table's */
    uint32_t tag;  /* the owner's */
};

struct map_region {
    char *base;
    size_t size;
    size_t touched;
};

/* Starts as MAP_OF(type). */
struct map {
    size_t item_size;
    size_t bytes; /* of the items and the buckets */
    uint32_t count;
    uint32_t bucket_count;
    uint32_t mask;
    uint32_t sweep_slot;
    uint64_t expected[PREFETCH_LAG]; /* the last ids given to map_prefetch */
    unsigned next_expected;
    struct map_region items;
    struct map_region buckets; /* links: a slot plus 1, or 0 for none */
};

#define MAP_OF(type) ((struct map){.item_size = sizeof(type)})

static inline void *map_at(const struct map *map, uint32_t slot)
{
    return map->items.base + slot * map->item_size;
}

/* Declares `item`, of a pointer type, as each in turn. The loop must not add or remove any. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define MAP_FOREACH(type, item, map)                                                               \
    for (type item = (void *)(map)->items.base; item && (void *)item != map_at(map, (map)->count); \
         item++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Different in each process. A fleet's ids are not, and clients could aim them at one chain. */
extern uint64_t map_secret;

static inline uint32_t map_scatter(uint64_t id)
{
    unsigned __int128 product = (unsigned __int128)id * map_secret;

    return (uint32_t)(product >> 64) ^ (uint32_t)((uint64_t)product >> 32);
}

static inline uint32_t *map_bucket(const struct map *map, uint64_t id)
{
    uint32_t index = map_scatter(id) & map->mask;

    /* Whether its bucket has been split is as good as random, so this has no branch. */
    return (uint32_t *)map->buckets.base + (index & map->mask >> (index >= map->bucket_count));
}

static inline void *map_find(const struct map *map, uint64_t id)
{
    if (map->count == 0)
        return NULL;
    for (uint32_t link = *map_bucket(map, id); link;) {
        struct map_item *item = map_at(map, link - 1);
        if (item->id == id)
            return item;
        link = item->next;
    }
    return NULL;
}

/* These must be inlined: gcc sees no effect in a function that only prefetches, and drops the call.
 * A look-up waits for memory twice. Starting each step for several ids lets their waits overlap. */
ALWAYS_INLINE void map_prefetch_bucket(const struct map *map, uint64_t id)
{
    if (map->count > 0)
        __builtin_prefetch(map_bucket(map, id));
}

/* Returns the slot plus 1 of the first item in its chain, or 0. */
ALWAYS_INLINE uint32_t map_prefetch_item(const struct map *map, uint64_t id)
{
    uint32_t link = map->count > 0 ? *map_bucket(map, id) : 0;

    if (link) {
        __builtin_prefetch(map_at(map, link - 1));
        __builtin_prefetch((char *)map_at(map, link) - 1);
    }
    return link;
}

/* The slot plus 1 of an id that is first in its chain; otherwise that of the second item, which it
 * starts to load, or 0. It picks without a branch, as a third of all ids are not first. */
ALWAYS_INLINE uint32_t map_prefetch_second_item(const struct map *map, uint64_t id, uint32_t first)
{
    const struct map_item *item = map_at(map, first - 1);
    uint32_t link = first ^ ((first ^ item->next) & -(uint32_t)(item->id != id));

    __builtin_prefetch(map->items.base + link * map->item_size - map->item_size);
    __builtin_prefetch(map->items.base + link * map->item_size - 1);
    return link;
}

/* Starts to load this id's bucket, and the item of an earlier id, whose bucket has come by now. */
static inline void map_prefetch(struct map *map, uint64_t id)
{
    uint64_t *earlier = &map->expected[map->next_expected++ % PREFETCH_LAG];

    map_prefetch_item(map, *earlier);
    map_prefetch_bucket(map, id);
    *earlier = id;
}

/* The next item of an endless round, or NULL if the map is empty. It counts down, so the caller may
 * remove the item. */
static inline void *map_sweep_next(struct map *map)
{
    if (map->sweep_slot == 0 || map->sweep_slot > map->count)
        map->sweep_slot = map->count;
    return map->count > 0 ? map_at(map, --map->sweep_slot) : NULL;
}

/* Adds a zeroed item under an id that is not in the table. */
void *map_add(struct map *map, uint64_t id);

/* The item under this id, added if need be. */
void *map_obtain(struct map *map, uint64_t id);

void map_reserve_more(struct map *map, size_t count);

/* Lets `count` items be added without any moving. */
static inline void map_reserve(struct map *map, size_t count)
{
    if ((map->count + count) * map->item_size > map->items.size)
        map_reserve_more(map, count);
}

void map_remove(struct map *map, void *item);

/* Removes the items whose slots are in a bitmap, in one pass that is far quicker than removing
 * each. */
void map_remove_slots(struct map *map, const uint64_t *slots);

static inline size_t map_bytes(const struct map *map)
{
    return map->bytes;
}

/* The most that its allocations grow by in one step. */
size_t map_next_growth(const struct map *map);

/* Leaves the table empty and usable. */
void map_clear(struct map *map);
