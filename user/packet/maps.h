/* The maps that last from one policy to the next, and are pinned: buckets, counters and bans. */
#pragma once

#include "packet/kernel_map.h"
#include "packet/slots.h"

enum { MAX_KERNEL_BANS = 1 << 21 };

enum filter_map {
    MAP_STATE,
    MAP_BUCKETS,
    MAP_CPU_SLOTS,
    MAP_BANS,
    MAP_BAN_PAGES,
    MAP_SAMPLES,
    MAP_CAPTURED,
    MAP_LIVE_RULES,
    MAP_LIVE_SLOTS,
    MAP_MANIFEST,
    FILTER_MAPS
};

/* Only user space reads this. Its pin has the same name in every layout. */
struct manifest {
    uint32_t version; /* LAYOUT_VERSION; first in every layout */
    /* What was counted in maps that have since been replaced. */
    struct counters carried[SLOTS];
};

struct filter_maps {
    struct kernel_map all[FILTER_MAPS];
    struct kernel_map flow_table;        /* only once a policy has needed it */
    struct slot_table slots;             /* a copy of the buckets' header */
    struct kernel_map confirmed_buckets; /* as they were before a trial changed their limits */
    struct layout1 *previous;            /* if the pins are still those of layout 1 */
    bool adopted;                        /* there were pins already */
};

static inline struct filter_state *maps_state(const struct filter_maps *maps)
{
    return maps->all[MAP_STATE].memory;
}

static inline struct live_rules *maps_live(const struct filter_maps *maps)
{
    return maps->all[MAP_LIVE_RULES].memory;
}

static inline struct manifest *maps_manifest(const struct filter_maps *maps)
{
    return maps->all[MAP_MANIFEST].memory;
}

/* Opens the maps that are pinned in `directory` or, if there are none or it is NULL, makes new ones
 * but for those that a policy sizes. `maps_close` follows either way. */
int maps_open(const char *directory, struct filter_maps *maps, struct error *err);
/* For a command that works on the running filter: fails unless it is pinned, in this layout. */
int maps_open_running(const char *directory, struct filter_maps *maps, struct error *err);
/* For one that keeps them open: takes up the buckets, and so the slots, that a reload has pinned.
 * Returns false once the filter has been taken off. */
bool maps_refresh(const char *directory, struct filter_maps *maps);
void maps_close(struct filter_maps *maps);

/* Pins what is not pinned yet. */
int maps_pin(const struct filter_maps *maps, const char *directory, struct error *err);
/* Pins the table that a trial has replaced, unless an earlier trial has; NULL ends that. */
void maps_keep_confirmed(const struct filter_maps *maps, const struct kernel_map *buckets,
                         const char *directory);
void maps_unpin(const char *directory);
void maps_drop_flow_table(struct filter_maps *maps, const char *directory);
