#include "base/map.h"

#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/bitmap.h"
#include "base/memory.h"

/* Keeps nearly every chain at one item: each further one is a cache miss. */
#define BUCKETS_PER_ITEM 2
#define SPLIT_LOOKAHEAD 32
/* A policy can have a hundred thousand small tables, which the heap holds. */
#define FIRST_ALLOCATION ((size_t)64)
#define FIRST_MAPPING ((size_t)64 << 10)
#define LONGEST_STEP ((size_t)32 << 20)
/* Small enough to give back in well under a millisecond. */
#define RELEASE_STEP ((size_t)2 << 20)
/* From here, a look-up would also miss the TLB, and a huge page's slack is a small share. */
#define FEWEST_FOR_HUGE_PAGES (1 << 18)

uint64_t map_secret;

__attribute__((constructor)) static void choose_secret(void)
{
    arc4random_buf(&map_secret, sizeof map_secret);
    map_secret |= 1;
}

static void region_free(const struct map_region *region)
{
    if (region->size >= FIRST_MAPPING)
        munmap(region->base, region->size);
    else
        free(region->base);
}

/* Mapped, it grows without being copied, and untouched pages cost nothing. */
static void *region_mapped(const struct map_region *region, size_t size)
{
    bool was_mapped = region->size >= FIRST_MAPPING;
    void *base = was_mapped ? mremap(region->base, region->size, size, MREMAP_MAYMOVE)
                            : mmap(NULL, size, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    base = must(base == MAP_FAILED ? NULL : base);
    if (!was_mapped && region->base) {
        memcpy(base, region->base, region->size);
        region_free(region);
    }
    return base;
}

static void region_grow(struct map_region *region, size_t bytes)
{
    if (bytes > region->touched)
        region->touched = bytes;
    if (bytes <= region->size)
        return;
    size_t size = FIRST_ALLOCATION;
    while (size < bytes)
        size += MIN(size, LONGEST_STEP);
    region->base =
        size < FIRST_MAPPING ? xreallocarray(region->base, size, 1) : region_mapped(region, size);
    region->size = size;
}

static void region_shrink(struct map_region *region, size_t bytes)
{
    if (region->touched < bytes + 2 * RELEASE_STEP)
        return;
    size_t keep = (bytes / RELEASE_STEP + 1) * RELEASE_STEP;
    madvise(region->base + keep, region->touched - keep, MADV_DONTNEED);
    region->touched = keep;
}

static struct map_item *linked(const struct map *map, uint32_t link)
{
    return map_at(map, link - 1);
}

/* Puts each item of a detached chain where it now belongs. */
static void rechain(struct map *map, uint32_t link)
{
    while (link) {
        struct map_item *item = linked(map, link);
        uint32_t *bucket = map_bucket(map, item->id);
        uint32_t next = item->next;
        item->next = *bucket;
        *bucket = link;
        link = next;
    }
}

static void add_bucket(struct map *map)
{
    uint32_t added = map->bucket_count++;
    region_grow(&map->buckets, map->bucket_count * sizeof(uint32_t));
    uint32_t *buckets = (uint32_t *)map->buckets.base;
    if (added > map->mask)
        map->mask = map->mask << 1 | 1;
    buckets[added] = 0;

    uint32_t split = added & map->mask >> 1;
    uint32_t chain = buckets[split];
    buckets[split] = 0;
    rechain(map, chain);

    /* Buckets are split in order, so their items can be on their way by then. */
    if (split + SPLIT_LOOKAHEAD < added && buckets[split + SPLIT_LOOKAHEAD])
        __builtin_prefetch(linked(map, buckets[split + SPLIT_LOOKAHEAD]));
    if (split + SPLIT_LOOKAHEAD / 2 < added && buckets[split + SPLIT_LOOKAHEAD / 2]) {
        uint32_t second = linked(map, buckets[split + SPLIT_LOOKAHEAD / 2])->next;

        if (second)
            __builtin_prefetch(linked(map, second));
    }
}

static void remove_bucket(struct map *map)
{
    uint32_t chain = ((uint32_t *)map->buckets.base)[--map->bucket_count];
    if (map->bucket_count == (map->mask >> 1) + 1)
        map->mask >>= 1;
    rechain(map, chain);
    region_shrink(&map->buckets, map->bucket_count * sizeof(uint32_t));
}

static void count_bytes(struct map *map)
{
    map->bytes = map->count * map->item_size + map->bucket_count * sizeof(uint32_t);
}

void *map_add(struct map *map, uint64_t id)
{
    while (map->bucket_count < (map->count + 1) * BUCKETS_PER_ITEM)
        add_bucket(map);
    region_grow(&map->items, (map->count + 1) * map->item_size);
    if (map->count == FEWEST_FOR_HUGE_PAGES) {
        madvise(map->items.base, map->items.size, MADV_HUGEPAGE);
        madvise(map->buckets.base, map->buckets.size, MADV_HUGEPAGE);
    }
    struct map_item *item = map_at(map, map->count++);
    uint32_t *bucket = map_bucket(map, id);
    memset(item, 0, map->item_size);
    item->id = id;
    item->next = *bucket;
    *bucket = map->count;
    count_bytes(map);
    return item;
}

void map_reserve_more(struct map *map, size_t count)
{
    region_grow(&map->items, (map->count + count) * map->item_size);
}

void *map_obtain(struct map *map, uint64_t id)
{
    void *item = map_find(map, id);
    return item ? item : map_add(map, id);
}

static uint32_t *link_to(const struct map *map, const struct map_item *item)
{
    uint32_t *link = map_bucket(map, item->id);
    while (linked(map, *link) != item)
        link = &linked(map, *link)->next;
    return link;
}

void map_remove(struct map *map, void *item)
{
    struct map_item *hole = item;
    struct map_item *last = map_at(map, map->count - 1);
    uint32_t *link = link_to(map, hole);
    uint32_t hole_link = *link;
    *link = hole->next;
    if (last != hole) {
        *link_to(map, last) = hole_link;
        memcpy(hole, last, map->item_size);
    }
    map->count--;
    region_shrink(&map->items, map->count * map->item_size);
    /* The slack keeps a table of steady size from splitting and merging by turns. */
    while (map->bucket_count > (map->count + 64) * BUCKETS_PER_ITEM)
        remove_bucket(map);
    count_bytes(map);
}

void map_remove_slots(struct map *map, const uint64_t *slots)
{
    uint32_t count = EXCHANGE(map->count, 0);

    if (count > 0)
        memset(map->buckets.base, 0, map->bucket_count * sizeof(uint32_t));
    for (uint32_t slot = 0; slot < count; slot++) {
        if (bitmap_has(slots, slot))
            continue;

        struct map_item *item =
            memmove(map_at(map, map->count++), map_at(map, slot), map->item_size);
        item->next = EXCHANGE(*map_bucket(map, item->id), map->count);
    }
    count_bytes(map);
}

size_t map_next_growth(const struct map *map)
{
    return MIN(map->items.size, LONGEST_STEP) + MIN(map->buckets.size, LONGEST_STEP);
}

void map_clear(struct map *map)
{
    region_free(&map->items);
    region_free(&map->buckets);
    *map = (struct map){.item_size = map->item_size};
}
