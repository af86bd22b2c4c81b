/*
 * Spares the event loop the cost of signatures, which is that of hundreds of decisions each.
 *
 * A token whose signature holds is remembered under its verifier's fingerprint, so a reload that
 * changes the keys finds none of the old. Forged tokens take no room. Once they have used up their
 * share of the processor, only clients that have sent none lately get new tokens verified.
 */
#pragma once

#include "base/address.h"
#include "base/map.h"
#include "policy/jwt/verifiers.h"

struct forgers;

struct jwt_cache {
    struct map entries;
    size_t bytes, max_bytes;
    struct buffer claims;
    nanos effort_repaid_at; /* a token bucket, as the time at which it is full again */
    struct forgers *forgers;
    uint64_t verdicts[JWT_VERDICTS];
    uint64_t verifications, evictions;
};

void jwt_cache_init(struct jwt_cache *cache);
void jwt_cache_clear(struct jwt_cache *cache);

/* `client` may be NULL. For JWT_VALID, sets `claims` as jwt_verify does, until the next call. */
enum jwt_verdict jwt_cache_check(struct jwt_cache *cache, const struct jwt_verifier *verifier,
                                 struct text token, const ip_address *client, nanos wall,
                                 struct text *claims);

/* Looks at up to `effort` tokens, and forgets those that have expired. */
void jwt_cache_sweep(struct jwt_cache *cache, nanos wall, size_t effort);

void jwt_cache_status(const struct jwt_cache *cache, json_t *status);
