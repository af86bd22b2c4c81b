#include "policy/jwt/token.h"

#include "base/flat_json.h"
#include "policy/jwt/base64url.h"

/* An issuer's clock may run ahead, and a client uses its token at once. */
#define NOT_BEFORE_LEEWAY (5 * SECOND)
/* In the year 2255, short of what nanoseconds can count to. */
#define LATEST_SECONDS 9e9

/* jansson takes as long over this much of the worst JSON as a signature does. */
enum { HEADER_BYTES_PER_EFFORT = 1024, USUAL_HEADER_BYTES = 256 };

#define NAME(constant, name, words) name,
#define WORDS(constant, name, words) words,
const char *const jwt_verdict_names[JWT_VERDICTS] = {JWT_VERDICT_TABLE(NAME)};
const char *const jwt_verdict_words[JWT_VERDICTS] = {JWT_VERDICT_TABLE(WORDS)};

struct parts {
    struct text header, payload, signature;
};

static bool split(struct text token, struct parts *parts)
{
    parts->signature = token;
    parts->header = text_cut(&parts->signature, '.');
    if (!parts->signature.data)
        return false;
    parts->payload = text_cut(&parts->signature, '.');
    return parts->signature.data;
}

bool jwt_looks_like_token(struct text text)
{
    struct parts parts;

    /* {"alg":"none"} is the shortest header. */
    return split(text, &parts) && parts.header.length >= 19 && text.data[0] == 'e' &&
           (text.data[1] == 'y' || text.data[1] == 'w');
}

static enum jwt_verdict try_keys(const struct jwt_keys *keys, enum jwt_algorithm algorithm,
                                 struct text id, struct text message, struct text signature,
                                 unsigned *effort)
{
    enum jwt_verdict verdict = JWT_BAD_ALGORITHM;

    for (const struct jwt_key *key = keys->items; key < keys->items + keys->count; key++) {
        if (key->algorithm != algorithm)
            continue;
        if (id.length > 0 && key->id && !text_equal(id, text_of(key->id))) {
            verdict = verdict == JWT_BAD_ALGORITHM ? JWT_UNKNOWN_KEY : verdict;
            continue;
        }
        *effort += algorithm != JWT_HS256;
        if (jwt_key_has_signed(key, message, signature))
            return JWT_VALID;
        verdict = JWT_BAD_SIGNATURE;
    }
    return verdict;
}

/* Keys that the header itself offers (jwk, jku, x5c) are never looked at. */
static enum jwt_verdict check_signature(const struct jwt_keys *keys, const struct parts *parts,
                                        unsigned *effort)
{
    char header_buffer[MAX_JWT_BYTES], signature_buffer[MAX_JWT_KEY_BYTES];
    struct text header, signature, algorithm = {0}, id = {0};
    struct members members;
    json_error_t ignored;

    if (!base64url_decode(parts->header, header_buffer, sizeof header_buffer, &header))
        return JWT_MALFORMED;
    if (header.length > USUAL_HEADER_BYTES)
        *effort += 1 + (unsigned)header.length / HEADER_BYTES_PER_EFFORT;
    if (!members_read(&members, header, 0, &ignored))
        return JWT_MALFORMED;

    CLEANUP(json_decrefp) json_t *tree = members.tree;
    for (const struct member *member; (member = members_next(&members));) {
        /* It lists extensions that must be understood, and none is. */
        if (text_equal(member->name, TEXT("crit")))
            return JWT_MALFORMED;
        if (member->type == JSON_STRING && text_equal(member->name, TEXT("alg")))
            algorithm = member->text;
        if (member->type == JSON_STRING && text_equal(member->name, TEXT("kid")))
            id = member->text;
    }
    if (!algorithm.data ||
        !base64url_decode(parts->signature, signature_buffer, sizeof signature_buffer, &signature))
        return JWT_MALFORMED;

    struct text message = {parts->header.data, parts->header.length + 1 + parts->payload.length};
    return try_keys(keys, jwt_algorithm_find(algorithm), id, message, signature, effort);
}

static bool is_among(const json_t *value, const json_t *list)
{
    const json_t *item;
    size_t i;

    json_array_foreach (list, i, item)
        if (json_equal(value, item))
            return true;
    return false;
}

/* RFC 7519, 4.1.3: a token that names audiences is for them alone. */
static bool has_audience(const json_t *named, const json_t *audiences)
{
    const json_t *audience;
    size_t i;

    json_array_foreach (audiences, i, audience)
        if (json_equal(audience, named) || is_among(audience, named))
            return true;
    return json_array_size(audiences) == 0 && !named;
}

static nanos time_of(const json_t *date)
{
    double seconds = json_number_value(date);

    seconds = seconds < 0 ? 0 : seconds > LATEST_SECONDS ? LATEST_SECONDS : seconds;
    return (nanos)seconds * SECOND + (nanos)((seconds - (double)(nanos)seconds) * SECOND);
}

/* A dot leads into an object, unless the name is there as it is, as a URL would be. */
static const json_t *find_claim(const json_t *object, struct text name)
{
    const json_t *found = json_object_getn(object, name.data, name.length);

    for (size_t i = 0; !found && json_is_object(object) && i < name.length; i++)
        if (name.data[i] == '.')
            found = find_claim(json_object_getn(object, name.data, i),
                               (struct text){name.data + i + 1, name.length - i - 1});
    return found;
}

static void add_claim(struct buffer *claims, const json_t *value)
{
    if (json_is_string(value))
        buffer_add_string(claims, json_string_value(value));
    else if (json_is_integer(value))
        buffer_add_integer(claims, json_integer_value(value));
    else if (json_is_boolean(value))
        buffer_add_string(claims, json_is_true(value) ? "true" : "false");
    buffer_add(claims, "", 1);
}

static enum jwt_verdict check_claims(const struct jwt_rules *rules, struct text encoded,
                                     struct jwt_result *result, struct buffer *claims)
{
    char buffer[MAX_JWT_BYTES];
    struct text json;
    const json_t *name;
    size_t i;

    if (!base64url_decode(encoded, buffer, sizeof buffer, &json))
        return JWT_MALFORMED;

    AUTO_JSON *payload = json_load_wide(json, JSON_REJECT_DUPLICATES);
    const json_t *expires = json_object_get(payload, "exp");
    const json_t *not_before = json_object_get(payload, "nbf");
    if (!json_is_object(payload) || (not_before && !json_is_number(not_before)))
        return JWT_MALFORMED;
    if (!json_is_number(expires))
        return JWT_NO_EXPIRY;
    if (json_array_size(rules->issuers) &&
        !is_among(json_object_get(payload, "iss"), rules->issuers))
        return JWT_BAD_ISSUER;
    if (!has_audience(json_object_get(payload, "aud"), rules->audiences))
        return JWT_BAD_AUDIENCE;
    result->expires = time_of(expires);
    result->not_before = time_of(not_before) - NOT_BEFORE_LEEWAY;
    json_array_foreach (rules->claims, i, name)
        add_claim(claims, find_claim(payload, text_of(json_string_value(name))));
    return JWT_VALID;
}

struct jwt_result jwt_verify(const struct jwt_rules *rules, struct text token,
                             struct buffer *claims)
{
    struct jwt_result result = {.verdict = JWT_MALFORMED};
    struct parts parts;

    if (token.length > MAX_JWT_BYTES || !split(token, &parts))
        return result;
    result.verdict = check_signature(&rules->keys, &parts, &result.effort);
    if (result.verdict != JWT_VALID)
        return result;
    result.signed_length = token.length - parts.signature.length;
    result.verdict = check_claims(rules, parts.payload, &result, claims);
    return result;
}
