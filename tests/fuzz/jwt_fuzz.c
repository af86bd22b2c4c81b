/*
 * A token: as it is, which nobody has signed, and as a header and a payload on a line each, which
 * are encoded and signed here so that the claims get read.
 */
#include <openssl/hmac.h>
#include <sodium.h>

#include "fuzz/rig.h"

#define SECRET "0123456789abcdef"

/* The secret above, and the base points of the two curves. */
static const char keys[] =
    "[{\"kty\":\"oct\",\"kid\":\"h\",\"k\":\"MDEyMzQ1Njc4OWFiY2RlZg\"},"
    "{\"kty\":\"EC\",\"crv\":\"P-256\",\"x\":\"axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY\","
    "\"y\":\"T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU\"},"
    "{\"kty\":\"OKP\",\"crv\":\"Ed25519\",\"x\":\"WGZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmY\"}]";

static struct policy *jwt_policy(void)
{
    static struct policy *policy;

    if (policy)
        return policy;
    rig_write("keys.json", TEXT(keys));
    MUST_SUCCEED(rig_parse_policy(
        TEXT("attributes: {user: {jwt: sub, jwks_file: keys.json, issuer: i, audience: a},\n"
             "             org: {jwt: org.id, ignore_case: true}, tier: {jwt: plan}}\n"
             "requests: {name: a, key: [user, org], limit: {pro: 9/s, anonymous: 9/s}}\n"),
        &policy, &err));
    return policy;
}

static void add_part(struct buffer *token, struct text bytes)
{
    const int variant = sodium_base64_VARIANT_URLSAFE_NO_PADDING;
    size_t size = sodium_base64_encoded_len(bytes.length, variant);

    buffer_add_string(token, token->data ? "." : "");
    token->length += strlen(sodium_bin2base64(buffer_room(token, size), size,
                                              (const uint8_t *)bytes.data, bytes.length, variant));
}

static bool gives_user(struct engine_context *context, struct text token)
{
    struct attribute attributes[] = {{TEXT("authorization"), text_head(token, REQUEST_MAX_VALUE)},
                                     {TEXT("ip"), TEXT("192.0.2.1")}};
    struct request request = {.attributes = attributes, .attribute_count = 2, .max_wait = NEVER};
    struct decision decision;
    struct request_batch batch = {.requests = &request, .count = 1, .decisions = &decision};

    MUST_SUCCEED(engine_decide(context, &batch, rig_now, &err));
    return context->planner.subject.values.present &
           SLOT_BIT(slots_find(context->planner.subject.slots, TEXT("user")));
}

void fuzz(struct text input)
{
    AUTO_ENGINE struct engine *engine = engine_new(jwt_policy());
    CLEANUP(engine_context_free_cleanup)
    struct engine_context *context = engine_context_new(engine);
    CLEANUP(buffer_free) struct buffer token = {0};
    uint8_t mac[32];

    REQUIRE(!gives_user(context, input));
    add_part(&token, text_cut(&input, '\n'));
    add_part(&token, input.data ? input : TEXT(""));
    HMAC(EVP_sha256(), SECRET, strlen(SECRET), (uint8_t *)token.data, token.length, mac, NULL);
    add_part(&token, (struct text){(char *)mac, sizeof mac});

    struct text text = {token.data, token.length};
    bool first = gives_user(context, text);
    REQUIRE(gives_user(context, text) == first);
    token.data[token.length - 2] = token.data[token.length - 2] == 'A' ? 'B' : 'A';
    REQUIRE(!gives_user(context, text));
}
