#include "store/redis/denials.h"

#include <sys/param.h>

#include "base/hash.h"

/* Bounds how long a refund, or a change made in Redis by hand, goes unnoticed. */
#define LONGEST_TTL SECOND

/* 10 MiB. Past that, each client is denied too rarely for a denial to save anything. */
enum { MAX_DENIALS = 1 << 18 };

uint64_t denial_id(const struct transaction *transaction)
{
    uint64_t id = transaction->only_looks;

    for (size_t i = 0; i < transaction->count; i++) {
        struct item_params params = params_of(&transaction->charges[i], OP_DECIDE);
        struct text bytes = {(const char *)&params, sizeof params};

        id = hash_join(id, hash_text(bytes, transaction->charges[i].id));
    }
    return id;
}

/* How long the outcomes hold; 0 if it is allowed. */
static nanos ttl_of(const struct transaction *transaction)
{
    nanos wait = transaction->is_refused ? LONGEST_TTL : 0;

    for (size_t i = 0; i < transaction->count; i++)
        if (!transaction->charges[i].dry_run && !transaction->charges[i].has_ticket)
            wait = MAX(wait, transaction->charges[i].outcome.wait);
    return MIN(wait, LONGEST_TTL);
}

/*
 * After the request that takes the last of an allowance, the next one's denial is known too. A
 * cached log is exact only for its oldest unit.
 */
static nanos ttl_of_next(struct cache *cache, const struct transaction *transaction)
{
    nanos wait = 0;

    for (size_t i = 0; !transaction->only_looks && i < transaction->count; i++) {
        struct charge next = transaction->charges[i];
        struct transaction peek = {.charges = &next, .count = 1};

        if (next.outcome.remaining >= next.cost ||
            (next.cost > 1 && next.allowance->algorithm == ALGORITHM_SLIDING_LOG))
            continue;
        cache_transact(cache, &peek, true);
        wait = MAX(wait, ttl_of(&peek));
    }
    return wait;
}

void denials_learn(struct denials *denials, uint64_t id, const struct transaction *transaction)
{
    nanos ttl = ttl_of(transaction) ?: ttl_of_next(denials->cache, transaction);

    if (ttl == 0)
        return;
    denials_sweep(denials, 2);
    if (denials->map.count < MAX_DENIALS)
        ((struct denial *)map_obtain(&denials->map, id))->until =
            cache_moment(denials->cache).now + ttl;
}

/* A denial that starts a block must start it in Redis. */
static bool starts_block(struct cache *cache, const struct transaction *transaction)
{
    for (size_t i = 0; !transaction->only_looks && i < transaction->count; i++) {
        const struct charge *charge = &transaction->charges[i];

        if (charge->block && !charge->outcome.fits &&
            !memory_store_is_blocked(cache->memory, charge, cache_moment(cache).now))
            return true;
    }
    return false;
}

/* Looking at the usage again is what lets a reset apply at once. */
bool denials_apply(struct denials *denials, const struct denial *denial,
                   const struct transaction *transaction)
{
    if (!denial || cache_moment(denials->cache).now >= denial->until)
        return false;
    cache_transact(denials->cache, transaction, true);
    if (ttl_of(transaction) == 0 || starts_block(denials->cache, transaction))
        return false;
    denials->hits++;
    return true;
}

/* One that is just over still says that the client's next requests should follow one leader. */
void denials_sweep(struct denials *denials, size_t effort)
{
    for (size_t left = MIN(effort, denials->map.count); left > 0; left--) {
        struct denial *denial = map_sweep_next(&denials->map);

        if (denial->until + LONGEST_TTL < cache_moment(denials->cache).now && !denial->leader)
            map_remove(&denials->map, denial);
    }
}
