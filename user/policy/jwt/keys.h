/* The keys that tokens are signed with: a JWK Set (RFC 7517), or a shared secret. */
#pragma once

#include "base/error.h"
#include "base/text.h"

enum jwt_algorithm { JWT_RS256, JWT_ES256, JWT_EDDSA, JWT_HS256, JWT_ALGORITHMS };

extern const char *const jwt_algorithm_names[JWT_ALGORITHMS];

/* JWT_ALGORITHMS for any other, such as "none". */
enum jwt_algorithm jwt_algorithm_find(struct text name);

enum { MAX_JWT_KEYS = 256, MAX_JWT_KEY_BYTES = 1024 };

/* It serves one algorithm, whatever a token says. */
struct jwt_key {
    enum jwt_algorithm algorithm;
    char *id;                       /* or NULL */
    struct evp_pkey_st *public_key; /* NULL for HS256 */
    struct text secret;
};

/* All zeros is empty. */
struct jwt_keys {
    struct jwt_key *items;
    size_t count;
    size_t skipped;   /* for other uses or algorithms, or too weak */
    bool has_secrets; /* the file holds more than public keys */
};

/* Clear the keys also after a failure. No message quotes the content. */
int jwt_keys_parse(struct text jwks, struct jwt_keys *keys, struct error *err);
int jwt_keys_of_secret(struct text content, struct jwt_keys *keys, struct error *err);
void jwt_keys_clear(struct jwt_keys *keys);

bool jwt_key_has_signed(const struct jwt_key *key, struct text message, struct text signature);
