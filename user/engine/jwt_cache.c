#include "engine/jwt_cache.h"

#include <sys/param.h>

#include "base/bitmap.h"
#include "base/hash.h"

#define MAX_BYTES ((size_t)128 << 20)

/* A thousand steps a second is a tenth of a core at most, and a burst holds the loop for 20 ms. */
#define TIME_PER_EFFORT MILLISECOND
#define EFFORT_BURST (200 * TIME_PER_EFFORT)
#define FORGER_MEMORY MINUTE

enum {
    /* 132 bits: too many to guess, and too few to make the token from. HS256 has 43. */
    KEPT_SIGNATURE_BYTES = 22,
    /* The end of a signature is enough to find a token by. */
    ID_BYTES = 32,
    CACHE_LINE_BYTES = 64,
    /* With 200,000 forgers, one other client in 400 is taken for one. */
    FORGER_BITS = 1 << 23,
    NETWORK_COUNTERS = 1 << 16,
};

struct forgers {
    nanos since;
    uint64_t clients[BITMAP_WORDS(FORGER_BITS)]; /* a Bloom filter */
    /* An IPv6 /48 has 65,536 clients to spend. It gets as many as an IPv4 /24 has. */
    uint8_t networks[NETWORK_COUNTERS];
};

struct verified {
    struct jwt_result result;
    uint64_t hash; /* of the whole token */
    uint32_t token_length, kept_length, claims_length;
    char bytes[]; /* the start of the token, and then its claims */
};

struct entry {
    struct map_item item; /* its tag says whether it has served since it was last passed over */
    struct verified *verified;
};

void jwt_cache_init(struct jwt_cache *cache)
{
    *cache = (struct jwt_cache){.entries = MAP_OF(struct entry), .max_bytes = MAX_BYTES};
}

void jwt_cache_clear(struct jwt_cache *cache)
{
    MAP_FOREACH (struct entry *, entry, &cache->entries)
        free(entry->verified);
    map_clear(&cache->entries);
    buffer_free(&cache->claims);
    free(cache->forgers);
}

struct forger_marks {
    size_t bits[2], network;
    bool is_ipv4;
};

static struct forger_marks marks_of(ip_address client)
{
    bool is_ipv4 = address_is_ipv4(client);
    uint64_t own = is_ipv4 ? (uint64_t)client : (uint64_t)(client >> 64), network = own >> 16;
    uint64_t hash = hash_text((struct text){(const char *)&own, sizeof own}, is_ipv4);

    return (struct forger_marks){
        {hash % FORGER_BITS, (hash >> 32) % FORGER_BITS},
        hash_text((struct text){(const char *)&network, sizeof network}, 0) % NETWORK_COUNTERS,
        is_ipv4};
}

static bool are_current(const struct forgers *forgers, nanos wall)
{
    return forgers && wall >= forgers->since && wall - forgers->since < FORGER_MEMORY;
}

/* Without an address, a real client could not be told from the flood, so nothing is put off. */
static bool is_put_off(const struct jwt_cache *cache, const ip_address *client, nanos wall)
{
    const struct forgers *forgers = cache->forgers;

    if (!client || cache->effort_repaid_at - wall < EFFORT_BURST || !are_current(forgers, wall))
        return false;

    struct forger_marks marks = marks_of(*client);
    return (bitmap_has(forgers->clients, marks.bits[0]) &&
            bitmap_has(forgers->clients, marks.bits[1])) ||
           (!marks.is_ipv4 && forgers->networks[marks.network] == UINT8_MAX);
}

static void charge_forgery(struct jwt_cache *cache, ip_address client, unsigned effort, nanos wall)
{
    struct forger_marks marks = marks_of(client);

    /* First tries are not held to the bucket, and must not run up a debt that outlasts them. */
    cache->effort_repaid_at =
        MIN(MAX(cache->effort_repaid_at, wall), wall + EFFORT_BURST) + effort * TIME_PER_EFFORT;
    if (!are_current(cache->forgers, wall)) {
        free(EXCHANGE(cache->forgers, xcalloc(1, sizeof *cache->forgers)));
        cache->forgers->since = wall;
    }

    struct forgers *forgers = cache->forgers;
    bool is_new = !bitmap_has(forgers->clients, marks.bits[0]) ||
                  !bitmap_has(forgers->clients, marks.bits[1]);
    bitmap_add(forgers->clients, marks.bits[0]);
    bitmap_add(forgers->clients, marks.bits[1]);
    if (is_new && !marks.is_ipv4 && forgers->networks[marks.network] < UINT8_MAX)
        forgers->networks[marks.network]++;
}

static size_t size_of(const struct verified *verified)
{
    return sizeof(struct entry) + sizeof *verified + verified->kept_length +
           verified->claims_length;
}

static void forget(struct jwt_cache *cache, struct entry *entry)
{
    cache->bytes -= size_of(entry->verified);
    free(entry->verified);
    map_remove(&cache->entries, entry);
}

/* The clock algorithm, with a bound on how many it passes over. */
static void evict_one(struct jwt_cache *cache)
{
    struct entry *entry = map_sweep_next(&cache->entries);

    for (int passed = 0; passed < 64 && EXCHANGE(entry->item.tag, false); passed++)
        entry = map_sweep_next(&cache->entries);
    forget(cache, entry);
    cache->evictions++;
}

static void remember(struct jwt_cache *cache, uint64_t id, struct text token,
                     const struct jwt_result *result)
{
    size_t kept = result->signed_length + KEPT_SIGNATURE_BYTES;
    struct verified *verified = xcalloc(1, sizeof *verified + kept + cache->claims.length);
    struct entry *same_id = map_find(&cache->entries, id);

    *verified = (struct verified){*result, hash_text(token, 0), (uint32_t)token.length,
                                  (uint32_t)kept, (uint32_t)cache->claims.length};
    memcpy(verified->bytes, token.data, kept);
    if (cache->claims.length > 0)
        memcpy(verified->bytes + kept, cache->claims.data, cache->claims.length);
    if (same_id)
        forget(cache, same_id);
    cache->bytes += size_of(verified);
    while (cache->bytes > cache->max_bytes && cache->entries.count > 0)
        evict_one(cache);
    ((struct entry *)map_add(&cache->entries, id))->verified = verified;
}

NEVER_INLINE enum jwt_verdict check_anew(struct jwt_cache *cache, const struct jwt_rules *rules,
                                         uint64_t id, struct text token, const ip_address *client,
                                         nanos wall, struct text *claims)
{
    if (is_put_off(cache, client, wall))
        return JWT_UNCHECKED;
    cache->claims.length = 0;
    cache->verifications++;

    struct jwt_result result = jwt_verify(rules, token, &cache->claims);
    if (result.signed_length > 0)
        remember(cache, id, token, &result);
    else if (client && result.effort > 0)
        charge_forgery(cache, *client, result.effort, wall);
    *claims = (struct text){cache->claims.data, cache->claims.length};
    return jwt_verdict_at(&result, wall);
}

/* The hash is not cryptographic, so all that was signed is compared too. */
static bool is_same_token(const struct verified *verified, struct text token)
{
    /* With many tokens, each line is a wait for memory. These pass while the hash is made. */
    for (size_t at = 0; at < sizeof *verified + token.length; at += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)verified + at);
    return hash_text(token, 0) == verified->hash && verified->token_length == token.length &&
           memcmp(verified->bytes, token.data, verified->kept_length) == 0;
}

enum jwt_verdict jwt_cache_check(struct jwt_cache *cache, const struct jwt_verifier *verifier,
                                 struct text token, const ip_address *client, nanos wall,
                                 struct text *claims)
{
    size_t end = MIN(token.length, ID_BYTES);
    uint64_t id =
        hash_text((struct text){token.data + token.length - end, end}, verifier->fingerprint);
    struct entry *entry = map_find(&cache->entries, id);
    const struct verified *verified = entry ? entry->verified : NULL;
    enum jwt_verdict verdict;

    if (verified && is_same_token(verified, token)) {
        verdict = jwt_verdict_at(&verified->result, wall);
        entry->item.tag = verdict == JWT_VALID;
        *claims = (struct text){verified->bytes + verified->kept_length, verified->claims_length};
    } else {
        verdict = check_anew(cache, &verifier->rules, id, token, client, wall, claims);
    }
    cache->verdicts[verdict]++;
    return verdict;
}

void jwt_cache_sweep(struct jwt_cache *cache, nanos wall, size_t effort)
{
    for (size_t left = MIN(effort, cache->entries.count); left > 0; left--) {
        struct entry *entry = map_sweep_next(&cache->entries);

        if (entry->verified->result.expires <= wall)
            forget(cache, entry);
    }
}

void jwt_cache_status(const struct jwt_cache *cache, json_t *status)
{
    json_t *refused = json_object();

    for (enum jwt_verdict verdict = JWT_VALID + 1; verdict < JWT_VERDICTS; verdict++)
        json_set_count(refused, jwt_verdict_names[verdict], cache->verdicts[verdict]);
    json_set_count(status, "valid", cache->verdicts[JWT_VALID]);
    json_object_set_new(status, "refused_by", refused);
    json_set_count(status, "verifications", cache->verifications);
    json_set_count(status, "cached", cache->entries.count);
    json_set_count(status, "bytes", cache->bytes);
    json_set_count(status, "evictions", cache->evictions);
}
