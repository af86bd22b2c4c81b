/* The cache of verified tokens: its bound, and what it keeps. */
#include <openssl/hmac.h>
#include <sodium.h>

#include "unit.h"

#include "engine/jwt_cache.h"

#define SECRET "a secret of some thirty-two bytes"
#define NOW (1800000000 * SECOND)

struct rig {
    struct jwt_cache cache;
    struct jwt_verifier verifier;
};

static void rig_init(struct rig *rig)
{
    *rig = (struct rig){.verifier.rules.claims = json_pack("[s]", "sub")};
    jwt_cache_init(&rig->cache);
    assert_succeeds(jwt_keys_of_secret(TEXT(SECRET), &rig->verifier.rules.keys, &err));
}

static void rig_clear(struct rig *rig)
{
    jwt_cache_clear(&rig->cache);
    jwt_keys_clear(&rig->verifier.rules.keys);
    json_decref(rig->verifier.rules.claims);
}

static struct words encoded(const void *bytes, size_t length)
{
    struct words words;

    sodium_bin2base64(words.text, sizeof words.text, bytes, length,
                      sodium_base64_VARIANT_URLSAFE_NO_PADDING);
    return words;
}

/* It lasts for as many seconds as the user's number says. */
static void assert_known(struct rig *rig, int user)
{
    struct words payload = words_printf("{\"sub\":%d,\"exp\":%d}", user, 1800000001 + user);
    AUTO_FREE char *message =
        xasprintf("eyJhbGciOiJIUzI1NiJ9.%s", encoded(payload.text, strlen(payload.text)).text);
    unsigned char mac[32];
    struct text claims;

    HMAC(EVP_sha256(), SECRET, strlen(SECRET), (uint8_t *)message, strlen(message), mac, NULL);

    AUTO_FREE char *token = xasprintf("%s.%s", message, encoded(mac, sizeof mac).text);
    assert_int_equal(
        jwt_cache_check(&rig->cache, &rig->verifier, text_of(token), NULL, NOW, &claims),
        JWT_VALID);
    assert_string_equal(claims.data, words_printf("%d", user).text);
}

static void a_full_cache_keeps_the_tokens_in_use(void **state)
{
    struct rig rig;

    rig_init(&rig);
    rig.cache.max_bytes = 32 << 10;
    for (int user = 10; user < 5010; user++) {
        assert_known(&rig, user);
        assert_known(&rig, user % 10);
        assert_true(rig.cache.bytes <= rig.cache.max_bytes);
    }
    assert_true(rig.cache.evictions > 4000);
    assert_in_range(rig.cache.verifications, 5010, 5100);
    rig_clear(&rig);
}

static void a_sweep_frees_what_has_expired(void **state)
{
    struct rig rig;

    rig_init(&rig);
    for (int user = 0; user < 100; user++)
        assert_known(&rig, user);
    jwt_cache_sweep(&rig.cache, NOW + 30 * SECOND, 1000);
    assert_int_equal(rig.cache.entries.count, 70);
    jwt_cache_sweep(&rig.cache, NOW + 100 * SECOND, 1000);
    assert_int_equal(rig.cache.bytes, 0);
    rig_clear(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_cache_keeps_the_tokens_in_use),
        cmocka_unit_test(a_sweep_frees_what_has_expired),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
