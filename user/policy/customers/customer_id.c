#include "policy/customers/customer_id.h"

/* OpenSSL uses the processor's SHA instructions. Its newer interface allocates for each digest. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>
#include <sodium.h>

#include "policy/requests/canonical.h"

typedef unsigned char sha256[SHA256_DIGEST_LENGTH];

static void digest_of(struct text name, sha256 digest)
{
    SHA256_CTX context;

    SHA256_Init(&context);
    SHA256_Update(&context, name.data, name.length);
    SHA256_Final(digest, &context);
}

static uint64_t id_of_digest(const sha256 digest)
{
    return hash_text((struct text){(const char *)digest, sizeof(sha256)}, CUSTOMER_BY_DIGEST);
}

bool is_marked_digest(struct text text)
{
    return text.length >= strlen(DIGEST_PREFIX) &&
           strncasecmp(text.data, DIGEST_PREFIX, strlen(DIGEST_PREFIX)) == 0;
}

bool written_customer_parse(struct text text, struct written_customer *written)
{
    const size_t prefix = sizeof DIGEST_PREFIX - 1;
    bool marked = is_marked_digest(text);
    struct text hex = marked ? (struct text){text.data + prefix, text.length - prefix} : text;
    sha256 digest;

    *written = (struct written_customer){0};
    if (!marked)
        written->ids[written->count++] = hash_text(text, CUSTOMER_BY_NAME);
    if (hex.length == 2 * sizeof digest &&
        sodium_hex2bin(digest, sizeof digest, hex.data, hex.length, NULL, NULL, NULL) == 0) {
        written->ids[written->count++] = id_of_digest(digest);
        written->is_digest = true;
    }
    return written->count > 0;
}

int customer_name_parse(int by, enum form form, struct text name, struct written_customer *written,
                        struct error *err)
{
    char buffer[MAX_CUSTOMER_NAME + CANONICAL_SLACK];

    if (by == NO_SLOT)
        return fail(err, -EINVAL,
                    "the policy does not say what names a customer; add \"customers: {by: user}\"");
    if (name.length > MAX_CUSTOMER_NAME)
        return fail(err, -EINVAL, "a customer's name can be at most %d bytes", MAX_CUSTOMER_NAME);
    name = text_trim(name);
    if (!is_marked_digest(name))
        name = canonical_value(name, form, buffer);
    if (name.length == 0)
        return fail(err, -EINVAL, "the customer's name is empty");
    if (!written_customer_parse(name, written))
        return fail(err, -EINVAL, "\"" DIGEST_PREFIX "\" must be followed by 64 hex digits");
    return 0;
}

struct customer_id customer_id_written(struct text name)
{
    struct written_customer written;

    if (is_marked_digest(name) && written_customer_parse(name, &written))
        return (struct customer_id){name, written.ids[0], written.ids[0]};
    return customer_id_of(name);
}

void *customer_map_find_digest(const struct customer_map *customers, struct customer_id *id)
{
    if (!id->digest) {
        sha256 digest;

        digest_of(id->name, digest);
        id->digest = id_of_digest(digest);
    }
    return map_find(&customers->map, id->digest);
}

struct words customer_digest_words(struct text name)
{
    char hex[2 * sizeof(sha256) + 1];
    sha256 digest;

    digest_of(name, digest);
    return words_printf(DIGEST_PREFIX "%s", sodium_bin2hex(hex, sizeof hex, digest, sizeof digest));
}
