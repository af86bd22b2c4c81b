#include "store/claims.h"

#include <stdlib.h>

#include "base/hash.h"

enum {
    /* A set is the count of a fixed window that ends when it lapses. */
    ENTRY_BITS = 56,
    /* A set outlasts its first claim by this fraction of the lifetime, and takes more meanwhile. */
    SLACK_SHARE = 8,
};

static const struct allowance set_allowance = {1, 1, HOUR, ALGORITHM_FIXED_WINDOW, CALENDAR_NONE,
                                               0};

struct claim claims_issue(struct claim_issuer *issuer, uint32_t set_size, nanos lifetime, nanos now)
{
    struct claim *next = &issuer->next;

    if (next->bit == set_size || next->expires * SECOND < now + lifetime) {
        if (issuer->random == 0)
            arc4random_buf(&issuer->random, sizeof issuer->random);
        *next = (struct claim){hash_join(0, ++issuer->random) | 1, 0,
                               (uint32_t)((now + lifetime + lifetime / SLACK_SHARE) / SECOND)};
    }
    return (struct claim){next->set, next->bit++, next->expires};
}

static struct entry *add_set(struct entries *entries, uint64_t id, struct claim claim,
                             uint64_t bits)
{
    struct entry *set =
        entries_add(entries, id, &set_allowance, (struct usage){claim.expires * SECOND, bits, {0}});

    entries_set_flags(entries, set, PRIORITY_LIMITED);
    return set;
}

/* A set starts with all its bits open, and is swept once none is. */
struct claim claims_open(struct entries *entries, struct claim_issuer *issuer, nanos lifetime,
                         nanos now)
{
    struct claim claim = claims_issue(issuer, ENTRY_BITS, lifetime, now);

    if (claim.bit == 0)
        add_set(entries, claim.set, claim, (1ULL << ENTRY_BITS) - 1);
    return claim;
}

bool claims_use(struct entries *entries, struct claim claim, nanos now)
{
    struct entry *set = map_find(&entries->map, claim.set);
    uint64_t bit = 1ULL << claim.bit % ENTRY_BITS;

    if (!set || set->usage.time <= now || !(set->usage.amount & bit))
        return claim.set == 0;
    set->usage.amount &= ~bit;
    entries_mark_unsaved(entries, set);
    return true;
}

bool claims_note(struct entries *entries, struct claim claim, nanos now)
{
    uint64_t id = hash_join(claim.set, claim.bit / ENTRY_BITS);

    if (claim.set == 0 || claim.expires * SECOND <= now)
        return claim.set == 0;
    /* One more bit stays set, so that the set is not swept and then opened again. */
    if (!map_find(&entries->map, id))
        add_set(entries, id, claim, (2ULL << ENTRY_BITS) - 1);
    claim.set = id;
    return claims_use(entries, claim, now);
}
