/* Verifies a JSON Web Token (RFC 7519) in its compact form, and reads claims out of it. */
#pragma once

#include "base/buffer.h"
#include "base/clock.h"
#include "base/json.h"
#include "policy/jwt/keys.h"

enum { MAX_JWT_BYTES = 16384 };

/* X(constant, name in the status and metrics, words for people) */
#define JWT_VERDICT_TABLE(X)                                                                       \
    X(JWT_VALID, "valid", "it is valid")                                                           \
    X(JWT_MALFORMED, "malformed", "it is not a signed JWT of at most 16 KiB")                      \
    X(JWT_BAD_ALGORITHM, "algorithm", "no key in the file is for its algorithm")                   \
    X(JWT_UNKNOWN_KEY, "unknown_key", "its kid names no key for its algorithm in the file")        \
    X(JWT_BAD_SIGNATURE, "signature", "its signature does not hold")                               \
    X(JWT_NO_EXPIRY, "no_expiry", "it has no expiry (exp)")                                        \
    X(JWT_EXPIRED, "expired", "it has expired")                                                    \
    X(JWT_NOT_YET_VALID, "not_yet_valid", "its time (nbf) has not come")                           \
    X(JWT_BAD_ISSUER, "issuer", "its issuer (iss) is not one that the policy names")               \
    X(JWT_BAD_AUDIENCE, "audience", "its audience (aud) is not one that the policy names")         \
    X(JWT_UNCHECKED, "unchecked", "it came in a flood of forged ones")

#define JWT_VERDICT_CONSTANT(constant, name, words) constant,
enum jwt_verdict { JWT_VERDICT_TABLE(JWT_VERDICT_CONSTANT) JWT_VERDICTS };

extern const char *const jwt_verdict_names[JWT_VERDICTS];
extern const char *const jwt_verdict_words[JWT_VERDICTS];

/* What a token must satisfy, and what is wanted of it. Each list is a JSON array of strings. */
struct jwt_rules {
    struct jwt_keys keys;
    json_t *issuers;   /* if empty, any will do */
    json_t *audiences; /* if empty, a token must name none */
    json_t *claims;
};

/* All that does not depend on the time. */
struct jwt_result {
    enum jwt_verdict verdict;
    nanos not_before, expires;
    size_t signed_length; /* of the part before the signature if that holds; otherwise 0 */
    unsigned effort;      /* how many slow steps it took, of about 0.1 ms at most */
};

/* If the verdict is JWT_VALID, adds a terminated string to `claims` for each that is wanted. That
 * of a claim which is missing, or no string, integer or boolean, is empty. */
struct jwt_result jwt_verify(const struct jwt_rules *rules, struct text token,
                             struct buffer *claims);

static inline enum jwt_verdict jwt_verdict_at(const struct jwt_result *result, nanos wall)
{
    if (result->verdict != JWT_VALID)
        return result->verdict;
    if (wall >= result->expires)
        return JWT_EXPIRED;
    return wall < result->not_before ? JWT_NOT_YET_VALID : JWT_VALID;
}

/* Tells a token from a user's name. */
bool jwt_looks_like_token(struct text text);
