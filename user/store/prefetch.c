#include "store/prefetch.h"

#include <sys/param.h>

/* The charge that is due for a step. */
ALWAYS_INLINE struct charge *charge_at(const struct prefetcher *prefetcher, size_t newest,
                                       size_t step)
{
    return prefetcher->charges[(newest - step * prefetcher->lag) % PREFETCH_WINDOW];
}

ALWAYS_INLINE void advance(struct prefetcher *prefetcher, const struct map *map,
                           struct charge *charge)
{
    size_t newest = prefetcher->count++;

    prefetcher->charges[newest % PREFETCH_WINDOW] = charge;
    if (charge)
        map_prefetch_bucket(map, charge->id);
    if ((charge = charge_at(prefetcher, newest, 1)))
        charge->slot_hint = map_prefetch_item(map, charge->id);
    if ((charge = charge_at(prefetcher, newest, 2)) && charge->slot_hint)
        charge->slot_hint = map_prefetch_second_item(map, charge->id, charge->slot_hint);
    if ((charge = charge_at(prefetcher, newest, 3)) && charge->slot_hint &&
        algorithm_keeps_times(charge->allowance->algorithm)) {
        const struct entry *entry = map_at(map, charge->slot_hint - 1);

        __builtin_prefetch(entry->usage.heap ?: entry);
    }
}

void prefetcher_add(struct prefetcher *prefetcher, const struct transaction *transaction)
{
    if (prefetcher->count == 0)
        prefetcher->lag = MIN(REQUESTS_A_STEP * transaction->count, MOST_CHARGES_A_STEP);
    for (size_t i = 0; i < transaction->count; i++)
        advance(prefetcher, prefetcher->map, &transaction->charges[i]);
}

void prefetcher_finish(struct prefetcher *prefetcher)
{
    for (size_t i = 0; i < (PREFETCH_STEPS - 1) * prefetcher->lag; i++)
        advance(prefetcher, prefetcher->map, NULL);
}
