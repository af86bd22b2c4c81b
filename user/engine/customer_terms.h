/*
 * What the admin API has said of a customer or a member, besides its tier. Terms mean the same
 * under any policy, and are saved and shared as JSON:
 *
 *     {"v": 1, "attributes": {"org": "acme"}, "month_starts_on": 15,
 *      "limits": {"quota": "5000/month", "burst": {"rate": "10/s", "burst": 50}}}
 */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "policy/requests/grants.h"

enum { CUSTOMER_FORMAT = 1, MAX_OWN_LIMITS = 64, MAX_OWN_VALUE = 1024 };

struct own_limit {
    uint64_t name_hash;
    struct written_grant grant;
};

/* One allocation. */
struct customer_terms {
    int month_starts_on;    /* or 0 */
    const char *attributes; /* each name and value is terminated, and an empty name ends them */
    size_t limit_count;
    struct own_limit limits[];
};

/* An error starts with the field that it is about. */
int customer_terms_parse(const json_t *fields, struct customer_terms **terms, struct error *err);

/* A saved customer or credit. Fails for one of a later format. */
int customer_json_load(const char *text, json_t **fields, struct error *err);

static inline const struct own_limit *customer_terms_limit(const struct customer_terms *terms,
                                                           const struct request_limit *limit)
{
    for (size_t i = 0; terms && i < terms->limit_count; i++)
        if (terms->limits[i].name_hash == limit->name_hash)
            return &terms->limits[i];
    return NULL;
}

/* Takes the next attribute off `*rest`, which starts as the terms' `attributes`. */
static inline bool customer_terms_next(const char **rest, struct text *name, struct text *value)
{
    if (!**rest)
        return false;
    *name = text_of(*rest);
    *value = text_of(name->data + name->length + 1);
    *rest = value->data + value->length + 1;
    return true;
}
