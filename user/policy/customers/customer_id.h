/*
 * Customers are found by a hash, and their names are not kept. Wherever one is written down, it
 * can be as its name or as the SHA-256 digest of that.
 */
#pragma once

#include "base/error.h"
#include "base/hash.h"
#include "base/map.h"
#include "policy/requests/attributes.h"

#define DIGEST_PREFIX "sha256:"

enum { MAX_CUSTOMER_NAME = 4096 };

/* The kinds of id, for hash_text. */
enum { CUSTOMER_BY_NAME, CUSTOMER_BY_DIGEST };

/* Items under customers' ids. */
struct customer_map {
    struct map map;
    bool has_digests;
};

/* The ids that a written customer goes under: two if it could be a name or a digest. */
struct written_customer {
    uint64_t ids[2];
    int count;
    bool is_digest;
};

/* A name, DIGEST_PREFIX and 64 hex digits, or the digits alone. False for a malformed digest. */
bool written_customer_parse(struct text text, struct written_customer *written);

/* The same for a name as the policy or a command writes it. `by` is the slot of `customers.by`,
 * and `form` is that slot's. */
int customer_name_parse(int by, enum form form, struct text name, struct written_customer *written,
                        struct error *err);

/* The item of one that was written the same, or as the same digest. */
static inline void *customer_map_find_written(const struct customer_map *customers,
                                              const struct written_customer *written)
{
    return map_find(&customers->map, written->ids[written->count - 1]);
}

/* The customer that a request names. */
struct customer_id {
    struct text name;
    uint64_t plain;
    uint64_t digest; /* 0 until a map with digests needs it */
};

static inline struct customer_id customer_id_of(struct text name)
{
    return (struct customer_id){.name = name, .plain = hash_text(name, CUSTOMER_BY_NAME)};
}

/* The same for a canonical name from the operator, who may give it as DIGEST_PREFIX and a digest.
 */
struct customer_id customer_id_written(struct text name);

/* For customer_map_find. */
void *customer_map_find_digest(const struct customer_map *customers, struct customer_id *id);

/* Most maps are empty, which this finds without a call. */
static inline void *customer_map_find(const struct customer_map *customers, struct customer_id *id)
{
    void *item = map_find(&customers->map, id->plain);

    return item || !customers->has_digests ? item : customer_map_find_digest(customers, id);
}

/* Whether it starts with DIGEST_PREFIX. */
bool is_marked_digest(struct text text);

/* DIGEST_PREFIX and the digest of a name. */
struct words customer_digest_words(struct text name);
