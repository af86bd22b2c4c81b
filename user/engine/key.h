/*
 * A limit's key: the attributes that tell its clients apart. Stores know a key only by a hash,
 * which is saved, so how it is made is part of every stored format.
 */
#pragma once

#include <sodium.h>

#include "base/hash.h"
#include "engine/normalise.h"
#include "store/store.h"

struct key {
    const struct request_limit *limit; /* NULL for a throttle */
    const struct subject *subject;
    /* A throttle's key, or another reading of the subject's path. Otherwise its data is NULL. */
    struct text text;
};

/* Each store has its own seed, and so its own hashes. */
uint64_t key_hash(const struct key *key, const struct store *store);

/* The same as 0.1.0 made it of several attributes, which depended on their order in the policy. */
uint64_t key_hash_v1(const struct key *key, const struct store *store);

/* A hash of the client at an address. */
uint64_t key_hash_address(ip_address address, const struct store *store);

/* The id of a key's usage under a limit. */
static inline uint64_t key_id(const struct request_limit *limit, uint64_t hash)
{
    return hash_join(limit ? limit->name_hash : 0, hash);
}

/* Each part of the key, for people: "user=alice ip=192.0.2.1". */
struct words key_words(const struct key *key);

/* The same, with a tag such as "#3fa2" if other keys could look alike. The hash is keyed, so the
 * tag gives nothing away. */
struct words key_tagged_words(const struct key *key, uint64_t hash);

/* Hashes each attribute of one subject once, however many limits have it in their keys. */
struct key_hasher {
    const struct store *store;
    slot_set known;
    uint64_t parts[MAX_SLOTS];
};

uint64_t key_hasher_run(struct key_hasher *hasher, const struct key *key);

/* SipHash, as clients choose these values and some are secrets, and ids get stored. */
static inline void key_hash_into(uint64_t *hash, const void *data, size_t length,
                                 const struct store *store)
{
    crypto_shorthash_siphash24((unsigned char *)hash, data, length, store->seed);
}

static inline uint64_t key_hash_bytes(const void *data, size_t length, const struct store *store)
{
    uint64_t hash;

    key_hash_into(&hash, data, length, store);
    return hash;
}

/* The hash of one attribute, which is also that of a key with no other. */
ALWAYS_INLINE uint64_t key_hasher_part(struct key_hasher *hasher, const struct values *values,
                                       int slot)
{
    if (hasher->known & SLOT_BIT(slot))
        return hasher->parts[slot];

    struct text part = values_get(values, slot);
    /* Of an address's sixteen bytes, only those that tell clients apart. */
    if (slot == SLOT_IP && part.length > 0)
        part = address_is_ipv4(values->address) ? (struct text){part.data + 12, 4}
                                                : (struct text){part.data, IPV6_CLIENT_BITS / 8};
    hasher->known |= SLOT_BIT(slot);
    key_hash_into(&hasher->parts[slot], part.data, part.length, hasher->store);
    return hasher->parts[slot];
}
