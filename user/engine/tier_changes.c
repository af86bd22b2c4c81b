#include "engine/tier_changes.h"

void tier_changes_init(struct tier_changes *changes)
{
    *changes = (struct tier_changes){.changes.map = MAP_OF(struct tier_change)};
}

void tier_changes_clear(struct tier_changes *changes)
{
    for (uint32_t slot = 0; slot < changes->changes.map.count; slot++)
        free(((struct tier_change *)map_at(&changes->changes.map, slot))->customer);
    map_clear(&changes->changes.map);
    free(changes->tiers);
}

void tier_changes_resolve(struct tier_changes *changes, const struct tiers *tiers)
{
    for (size_t i = 0; i < changes->tier_count; i++)
        changes->tiers[i].in_policy = tiers_find(tiers, text_of(changes->tiers[i].name));
}

static uint32_t obtain_tier(struct tier_changes *changes, const char *name,
                            const struct tiers *tiers)
{
    for (size_t i = 0; i < changes->tier_count; i++)
        if (strcasecmp(changes->tiers[i].name, name) == 0)
            return (uint32_t)i;

    struct changed_tier *tier = APPEND(changes->tiers, changes->tier_count);
    snprintf(tier->name, sizeof tier->name, "%s", name);
    tier->in_policy = tiers_find(tiers, text_of(name));
    return (uint32_t)changes->tier_count - 1;
}

bool tier_changes_set(struct tier_changes *changes, const char *customer, const char *tier,
                      const struct tiers *tiers)
{
    struct written_customer written;

    if (!written_customer_parse(text_of(customer), &written))
        return false;

    struct tier_change *old = map_find(&changes->changes.map, written.ids[0]);
    if (old) {
        changes->tiers[old->tier].customers--;
        free(old->customer);
        map_remove(&changes->changes.map, old);
    } else if (!tier) {
        return false;
    }
    if (tier) {
        struct tier_change *change = map_add(&changes->changes.map, written.ids[0]);

        change->customer = xstrdup(customer);
        change->tier = obtain_tier(changes, tier, tiers);
        changes->tiers[change->tier].customers++;
        changes->changes.has_digests |= written.is_digest;
    }
    if (changes->changed)
        changes->changed(changes->context, customer, tier);
    return true;
}

const char *tier_changes_tier(const struct tier_changes *changes, const char *customer)
{
    struct written_customer written;
    const struct tier_change *change = written_customer_parse(text_of(customer), &written)
                                           ? map_find(&changes->changes.map, written.ids[0])
                                           : NULL;

    return change ? changes->tiers[change->tier].name : NULL;
}

size_t tier_changes_ignored(const struct tier_changes *changes)
{
    size_t count = 0;

    for (size_t i = 0; i < changes->tier_count; i++)
        count += changes->tiers[i].in_policy == NO_TIER ? changes->tiers[i].customers : 0;
    return count;
}
