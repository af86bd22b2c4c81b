#include "packet/counters.h"

const char *const builtin_names[BUILTIN_SLOTS] = {BUILTIN_TABLE(AS_NAME)};

const char *slot_name(const struct filter_maps *maps, unsigned slot)
{
    if (slot >= FIRST_LIVE_SLOT)
        return maps_live(maps)->terms[slot - FIRST_LIVE_SLOT].name;
    return slot < BUILTIN_SLOTS ? builtin_names[slot] : maps->slots.slots[slot].name;
}

bool slot_is_dry_run(const struct filter_maps *maps, unsigned slot)
{
    if (slot < FIRST_LIVE_SLOT)
        return maps->slots.slots[slot].dry_run;
    /* A live rule also follows the whole policy's dry run, as the deny list does. */
    return maps_live(maps)->terms[slot - FIRST_LIVE_SLOT].refusal != VERDICT_DROP ||
           maps->slots.slots[SLOT_DENY].dry_run;
}

/* Makes the slot an index into the map. */
static const struct kernel_map *map_of(const struct filter_maps *maps, uint32_t *slot)
{
    if (*slot < FIRST_LIVE_SLOT)
        return &maps->all[MAP_CPU_SLOTS];
    *slot -= FIRST_LIVE_SLOT;
    return &maps->all[MAP_LIVE_SLOTS];
}

struct counters counters_read(const struct filter_maps *maps, uint32_t slot)
{
    struct counters sum = slot < SLOTS ? maps_manifest(maps)->carried[slot] : (struct counters){0};
    const struct kernel_map *map = map_of(maps, &slot);

    kernel_map_add_up(map, slot, &sum, sizeof sum);
    return sum;
}

void counters_reset(const struct filter_maps *maps, uint32_t slot)
{
    AUTO_FREE struct cpu_slot *zeros = xcalloc(kernel_processors(), sizeof *zeros);

    if (slot < SLOTS)
        maps_manifest(maps)->carried[slot] = (struct counters){0};

    const struct kernel_map *map = map_of(maps, &slot);
    bpf_map_update_elem(map->fd, &slot, zeros, BPF_ANY);
}
