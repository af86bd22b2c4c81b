/* The tiers that `rateweir tier set` has given, which outweigh the policy's. */
#pragma once

#include "policy/requests/requests.h"

struct tier_change {
    struct map_item item;
    char *customer; /* as it is shown and saved: a secret one as its digest */
    uint32_t tier;  /* among the changes' own names */
};

/* Tiers are remembered by name, since a reload renumbers them and may drop one. */
struct changed_tier {
    char name[NAME_SIZE];
    int in_policy; /* or NO_TIER, and then the change has no effect */
    size_t customers;
};

struct tier_changes {
    struct customer_map changes;
    struct changed_tier *tiers;
    size_t tier_count;
    /* If set, told of each change. A NULL tier has been unset. */
    void (*changed)(void *context, const char *customer, const char *tier);
    void *context;
};

void tier_changes_init(struct tier_changes *changes);
void tier_changes_clear(struct tier_changes *changes);

/* Call it for each new policy. */
void tier_changes_resolve(struct tier_changes *changes, const struct tiers *tiers);

/* Takes a customer_name's `stored`, and a NULL tier to unset. False for a malformed name, or if
 * there is nothing to unset. */
bool tier_changes_set(struct tier_changes *changes, const char *customer, const char *tier,
                      const struct tiers *tiers);

/* The name of the tier that has been set, or NULL. */
const char *tier_changes_tier(const struct tier_changes *changes, const char *customer);

/* The tier in the policy, or NO_TIER. */
static inline int tier_changes_find(const struct tier_changes *changes, struct customer_id *id)
{
    const struct tier_change *change = customer_map_find(&changes->changes, id);

    return change ? changes->tiers[change->tier].in_policy : NO_TIER;
}

/* How many changes are to a tier that the policy no longer has. */
size_t tier_changes_ignored(const struct tier_changes *changes);
