#include "policy/jwt/keys.h"

#include <ctype.h>
#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/param_build.h>

#include "base/json.h"
#include "policy/jwt/base64url.h"

enum {
    MIN_RSA_BITS = 2048, /* RFC 7518, 3.3 */
    MAX_EXPONENT_BYTES = 8,
    MIN_SECRET_BYTES = 16,
    CURVE_BYTES = 32,
};

DEFINE_CLEANUP(BIGNUM *, BN_free)
DEFINE_CLEANUP(OSSL_PARAM_BLD *, OSSL_PARAM_BLD_free)
DEFINE_CLEANUP(OSSL_PARAM *, OSSL_PARAM_free)
DEFINE_CLEANUP(EVP_PKEY_CTX *, EVP_PKEY_CTX_free)
DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)
DEFINE_CLEANUP(ECDSA_SIG *, ECDSA_SIG_free)

const char *const jwt_algorithm_names[JWT_ALGORITHMS] = {"RS256", "ES256", "EdDSA", "HS256"};

enum jwt_algorithm jwt_algorithm_find(struct text name)
{
    enum jwt_algorithm algorithm = 0;

    /* The newer name of EdDSA on this curve. */
    if (text_equal(name, TEXT("Ed25519")))
        return JWT_EDDSA;
    while (algorithm < JWT_ALGORITHMS && !text_equal(name, text_of(jwt_algorithm_names[algorithm])))
        algorithm++;
    return algorithm;
}

static const unsigned char *bytes_of(struct text text)
{
    return (const unsigned char *)text.data;
}

static BIGNUM *number_of(struct text bytes)
{
    return must(BN_bin2bn(bytes_of(bytes), (int)bytes.length, NULL));
}

/* Some publishers pad, or use the other base64 alphabet. */
static int read_bytes(const json_t *jwk, const char *name, char *buffer, size_t room,
                      struct text *bytes, struct error *err)
{
    const char *written = json_text_at(jwk, name);
    AUTO_FREE char *text = xstrndup(written, strcspn(written, "="));

    for (char *c = text; (c = strpbrk(c, "+/")); c++)
        *c = *c == '+' ? '-' : '_';
    if (!*text || !base64url_decode(text_of(text), buffer, room, bytes))
        return fail(err, -EINVAL, "\"%s\" must be 1 to %zu bytes in base64url", name, room);
    return 0;
}

static int make_key(const char *type, OSSL_PARAM_BLD *builder, struct jwt_key *key,
                    struct error *err)
{
    CLEANUP(OSSL_PARAM_free_cleanup) OSSL_PARAM *params = must(OSSL_PARAM_BLD_to_param(builder));
    CLEANUP(EVP_PKEY_CTX_free_cleanup)
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, type, NULL);

    if (context && EVP_PKEY_fromdata_init(context) == 1 &&
        EVP_PKEY_fromdata(context, &key->public_key, EVP_PKEY_PUBLIC_KEY, params) == 1)
        return 0;
    ERR_clear_error();
    return fail(err, -EINVAL, "it is not a valid %s key", type);
}

static int read_rsa(const json_t *jwk, OSSL_PARAM_BLD *builder, struct jwt_key *key,
                    struct error *err)
{
    char modulus[MAX_JWT_KEY_BYTES + 1], exponent[MAX_EXPONENT_BYTES];
    struct text n_bytes, e_bytes;

    TRY(read_bytes(jwk, "n", modulus, sizeof modulus, &n_bytes, err));
    TRY(read_bytes(jwk, "e", exponent, sizeof exponent, &e_bytes, err));

    CLEANUP(BN_free_cleanup) BIGNUM *n = number_of(n_bytes);
    CLEANUP(BN_free_cleanup) BIGNUM *e = number_of(e_bytes);
    if (BN_num_bits(n) < MIN_RSA_BITS)
        return fail(err, -ENOTSUP, "an RSA key needs at least %d bits", MIN_RSA_BITS);
    /* Under an exponent of 1, anyone can sign. */
    if (BN_is_one(e) || !BN_is_odd(e) || !BN_is_odd(n))
        return fail(err, -EINVAL, "it is not a valid RSA key");
    OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, n);
    OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, e);
    return make_key("RSA", builder, key, err);
}

/* Some publishers leave a coordinate's leading zeros out. */
static int read_p256(const json_t *jwk, OSSL_PARAM_BLD *builder, struct jwt_key *key,
                     struct error *err)
{
    char point[1 + 2 * CURVE_BYTES] = {POINT_CONVERSION_UNCOMPRESSED}, buffer[CURVE_BYTES];
    struct text bytes;

    for (size_t i = 1; i <= 2; i++) {
        TRY(read_bytes(jwk, i == 1 ? "x" : "y", buffer, sizeof buffer, &bytes, err));
        memcpy(point + 1 + i * CURVE_BYTES - bytes.length, bytes.data, bytes.length);
    }
    OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, "P-256", 0);
    OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, point, sizeof point);
    return make_key("EC", builder, key, err);
}

static int read_ed25519(const json_t *jwk, OSSL_PARAM_BLD *builder, struct jwt_key *key,
                        struct error *err)
{
    char buffer[CURVE_BYTES];
    struct text x;

    TRY(read_bytes(jwk, "x", buffer, sizeof buffer, &x, err));
    /* OpenSSL takes a point of small order, under which anyone can sign. */
    if (x.length != CURVE_BYTES || !crypto_core_ed25519_is_valid_point(bytes_of(x)))
        return fail(err, -EINVAL, "it is not a valid Ed25519 key");
    OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, buffer, x.length);
    return make_key("ED25519", builder, key, err);
}

static int take_secret(struct text secret, struct jwt_key *key, struct error *err)
{
    if (secret.length < MIN_SECRET_BYTES || secret.length > MAX_JWT_KEY_BYTES)
        return fail(err, -EINVAL, "a secret must have %d to %d bytes", MIN_SECRET_BYTES,
                    MAX_JWT_KEY_BYTES);
    key->secret = (struct text){xmemdup(secret.data, secret.length), secret.length};
    return 0;
}

static int read_oct(const json_t *jwk, OSSL_PARAM_BLD *builder, struct jwt_key *key,
                    struct error *err)
{
    char buffer[MAX_JWT_KEY_BYTES];
    struct text secret;

    TRY(read_bytes(jwk, "k", buffer, sizeof buffer, &secret, err));
    return take_secret(secret, key, err);
}

static const struct {
    const char *type, *curve;
    int (*read)(const json_t *jwk, OSSL_PARAM_BLD *builder, struct jwt_key *key, struct error *err);
} kinds[JWT_ALGORITHMS] = {
    [JWT_RS256] = {"RSA", "", read_rsa},
    [JWT_ES256] = {"EC", "P-256", read_p256},
    [JWT_EDDSA] = {"OKP", "Ed25519", read_ed25519},
    [JWT_HS256] = {"oct", "", read_oct},
};

static bool is_for_signatures(const json_t *jwk)
{
    const json_t *operations = json_object_get(jwk, "key_ops"), *operation;
    bool is_listed = json_array_size(operations) == 0;
    size_t i;

    json_array_foreach (operations, i, operation)
        is_listed |= strcmp(json_string_value(operation) ?: "", "verify") == 0 ||
                     strcmp(json_string_value(operation) ?: "", "sign") == 0;
    return is_listed && (!*json_text_at(jwk, "use") || !strcmp(json_text_at(jwk, "use"), "sig"));
}

/* A key of an unknown kind is passed over, so a slip of the hand must not look like one. */
static int check_spelling(const json_t *jwk, const char *member, const char *known,
                          struct error *err)
{
    const char *written = json_text_at(jwk, member);

    for (const char *c = written; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("+-_", *c))
            return fail(err, -EINVAL, "\"%s\" has a stray character", member);
    if (strcmp(written, known) != 0 && strcasecmp(written, known) == 0)
        return fail(err, -EINVAL, "\"%s\" must be written as %s", member, known);
    return 0;
}

/* Returns -ENOTSUP for a sound key that is of no use here. */
static int read_key(const json_t *jwk, struct jwt_key *key, struct error *err)
{
    CLEANUP(OSSL_PARAM_BLD_free_cleanup) OSSL_PARAM_BLD *builder = must(OSSL_PARAM_BLD_new());
    const char *named = json_text_at(jwk, "alg"), *id = json_text_at(jwk, "kid");

    if (!*json_text_at(jwk, "kty"))
        return fail(err, -EINVAL, "it has no \"kty\"");
    for (enum jwt_algorithm algorithm = 0; algorithm < JWT_ALGORITHMS; algorithm++) {
        TRY(check_spelling(jwk, "kty", kinds[algorithm].type, err));
        TRY(check_spelling(jwk, "crv", kinds[algorithm].curve, err));
        TRY(check_spelling(jwk, "alg", jwt_algorithm_names[algorithm], err));
    }
    TRY(check_spelling(jwk, "use", "sig", err));
    if (!is_for_signatures(jwk))
        return fail(err, -ENOTSUP, "it is not for signatures");
    while (key->algorithm < JWT_ALGORITHMS &&
           (strcmp(json_text_at(jwk, "kty"), kinds[key->algorithm].type) != 0 ||
            strcmp(json_text_at(jwk, "crv"), kinds[key->algorithm].curve) != 0))
        key->algorithm++;
    if (key->algorithm == JWT_ALGORITHMS ||
        (*named && jwt_algorithm_find(text_of(named)) != key->algorithm))
        return fail(err, -ENOTSUP, "it is for none of RS256, ES256, EdDSA (Ed25519) and HS256");
    TRY(kinds[key->algorithm].read(jwk, builder, key, err));
    key->id = *id ? xstrdup(id) : NULL;
    return 0;
}

static int read_keys(const json_t *list, struct jwt_keys *keys, struct error *err)
{
    const json_t *jwk;
    size_t i;

    if (json_array_size(list) == 0 || json_array_size(list) > MAX_JWT_KEYS)
        return fail(err, -EINVAL, "expected a JWK Set, {\"keys\": [...]}, with 1 to %d keys",
                    MAX_JWT_KEYS);
    json_array_foreach (list, i, jwk) {
        struct jwt_key key = {0};
        int code = read_key(jwk, &key, err);

        keys->has_secrets |= json_object_get(jwk, "k") || json_object_get(jwk, "d");
        if (code == 0)
            *APPEND(keys->items, keys->count) = key;
        else if (code != -ENOTSUP || ++keys->skipped == json_array_size(list))
            return fail_within(err, -EINVAL, "%skey %zu",
                               code == -ENOTSUP ? "no key can be used; " : "", i + 1);
    }
    return 0;
}

int jwt_keys_parse(struct text jwks, struct jwt_keys *keys, struct error *err)
{
    json_error_t error;

    jwks = text_without_bom(jwks);
    if (memchr(jwks.data, '\0', jwks.length))
        return fail(err, -EINVAL, "this is not plain text; save it as UTF-8");

    AUTO_JSON *root = json_loadb(jwks.data, jwks.length, JSON_REJECT_DUPLICATES, &error);
    if (!root && text_contains(jwks, TEXT("-----BEGIN")))
        return fail(err, -EINVAL, "this is PEM; give the keys as a JWK Set, {\"keys\": [...]}");
    if (!root)
        return fail(err, -EINVAL, "this is not whole, valid JSON (line %d, column %d)", error.line,
                    error.column);
    if (json_object_get(root, "jwks_uri"))
        return fail(err, -EINVAL, "this describes the provider; the keys are at its \"jwks_uri\"");

    AUTO_JSON *list = json_object_get(root, "kty")
                          ? json_pack("[O]", root)
                          : json_incref(json_object_get(root, "keys") ?: root);
    return read_keys(list, keys, err);
}

int jwt_keys_of_secret(struct text content, struct jwt_keys *keys, struct error *err)
{
    struct text secret = text_trim(text_without_bom(content));
    struct jwt_key key = {.algorithm = JWT_HS256};

    /* As a secret, a public key would let anyone sign. */
    if (text_contains(secret, TEXT("-----BEGIN")) || text_contains(secret, TEXT("\"kty\"")))
        return fail(err, -EINVAL, "this is a key, not a shared secret; keys go in \"jwks_file\"");
    if (memchr(secret.data, '\0', secret.length) || memchr(secret.data, '\n', secret.length))
        return fail(err, -EINVAL, "a secret must be one line of UTF-8 text");
    TRY(take_secret(secret, &key, err));
    *APPEND(keys->items, keys->count) = key;
    keys->has_secrets = true;
    return 0;
}

void jwt_keys_clear(struct jwt_keys *keys)
{
    for (size_t i = 0; i < keys->count; i++) {
        free(keys->items[i].id);
        EVP_PKEY_free(keys->items[i].public_key);
        free((char *)keys->items[i].secret.data);
    }
    free(keys->items);
    *keys = (struct jwt_keys){0};
}

static bool verify(const struct jwt_key *key, struct text message, struct text signature)
{
    CLEANUP(EVP_MD_CTX_free_cleanup) EVP_MD_CTX *context = must(EVP_MD_CTX_new());

    if (EVP_DigestVerifyInit(context, NULL, key->algorithm == JWT_EDDSA ? NULL : EVP_sha256(), NULL,
                             key->public_key) == 1 &&
        EVP_DigestVerify(context, bytes_of(signature), signature.length, bytes_of(message),
                         message.length) == 1)
        return true;
    /* TLS connections on this thread would take the error for their own. */
    ERR_clear_error();
    return false;
}

/* A token has the two numbers side by side, and OpenSSL wants them in DER. */
static bool verify_p256(const struct jwt_key *key, struct text message, struct text signature)
{
    CLEANUP(ECDSA_SIG_free_cleanup) ECDSA_SIG *pair = must(ECDSA_SIG_new());
    unsigned char der[3 * CURVE_BYTES], *end = der;

    if (signature.length != 2 * CURVE_BYTES)
        return false;
    ECDSA_SIG_set0(pair, number_of((struct text){signature.data, CURVE_BYTES}),
                   number_of((struct text){signature.data + CURVE_BYTES, CURVE_BYTES}));
    i2d_ECDSA_SIG(pair, &end);
    return verify(key, message, (struct text){(char *)der, (size_t)(end - der)});
}

static bool verify_hmac(const struct jwt_key *key, struct text message, struct text signature)
{
    unsigned char expected[EVP_MAX_MD_SIZE];
    unsigned length = 0;

    return HMAC(EVP_sha256(), key->secret.data, (int)key->secret.length, bytes_of(message),
                message.length, expected, &length) &&
           signature.length == length && CRYPTO_memcmp(expected, signature.data, length) == 0;
}

bool jwt_key_has_signed(const struct jwt_key *key, struct text message, struct text signature)
{
    if (key->algorithm == JWT_HS256)
        return verify_hmac(key, message, signature);
    return (key->algorithm == JWT_ES256 ? verify_p256 : verify)(key, message, signature);
}
