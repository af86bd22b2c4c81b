/*
 * Lets each part of a ticket be settled once. The ticket itself holds all that settling needs, so a
 * store keeps only one bit for each part, in sets that lapse.
 */
#pragma once

#include <sodium.h>

#include "store/entries.h"

/* Hands out the bits of one set after another. All zeros has none left. */
struct claim_issuer {
    struct claim next;
    uint64_t random;
};

/* The next claim, which lasts for at least `lifetime`. Bit 0 is the first of a new set. */
struct claim claims_issue(struct claim_issuer *issuer, uint32_t set_size, nanos lifetime,
                          nanos now);

/* These keep the open claims among the entries, so they are saved and evicted with the usage. */
struct claim claims_open(struct entries *entries, struct claim_issuer *issuer, nanos lifetime,
                         nanos now);
/* Returns whether it was open, or is no claim at all. */
bool claims_use(struct entries *entries, struct claim claim, nanos now);

/* For claims that another store keeps. Returns whether this is the first time that it is noted. */
bool claims_note(struct entries *entries, struct claim claim, nanos now);

/* SipHash is a MAC for short messages. Its key is set apart from the seed, which also makes ids. */
static inline uint64_t claims_sign(struct text bytes, const unsigned char seed[STORE_SEED_BYTES])
{
    unsigned char key[STORE_SEED_BYTES];
    uint64_t signature;

    for (size_t i = 0; i < sizeof key; i++)
        key[i] = seed[i] ^ 0x5c;
    crypto_shorthash_siphash24((unsigned char *)&signature, (const unsigned char *)bytes.data,
                               bytes.length, key);
    return signature;
}
