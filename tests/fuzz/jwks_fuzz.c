/* A file of keys: as a JWK Set, and as a shared secret. */
#include "fuzz/rig.h"
#include "policy/jwt/keys.h"

static void use(const struct jwt_keys *keys)
{
    static const char signature[256] = {1};

    REQUIRE(keys->count > 0 && keys->count <= MAX_JWT_KEYS);
    for (size_t length = 32; length <= sizeof signature; length *= 2)
        REQUIRE(!jwt_key_has_signed(keys->items, TEXT("a.b"), (struct text){signature, length}));
}

void fuzz(struct text input)
{
    CLEANUP(jwt_keys_clear) struct jwt_keys keys = {0};
    CLEANUP(jwt_keys_clear) struct jwt_keys secret = {0};

    if (SUCCEEDS(jwt_keys_parse(input, &keys, &err)))
        use(&keys);
    if (SUCCEEDS(jwt_keys_of_secret(input, &secret, &err)))
        use(&secret);
}
