/* What the engine knows of one request: its attributes, its customer and its tier. */
#pragma once

#include "policy/requests/canonical.h"
#include "policy/requests/requests.h"

struct customer_record;
struct jwt_cache;

struct subject {
    struct values values;
    const struct slots *slots; /* the policy's */
    int tier;
    bool has_customer;
    bool is_listed;
    struct customer_id customer;
    const struct customer_record *record; /* the customer's, or NULL */
    char address_bytes[sizeof(ip_address)];
    struct buffer forms[MAX_SLOTS]; /* for the values that do not lie in the request */
    struct buffer other_paths;
    struct searches searches;
    /* NULL for an operator's command, which is not counted and may give a claim without a token. */
    struct jwt_cache *jwt_cache;
    unsigned tokens_given; /* a bit for each of the policy's verifiers */
    enum jwt_verdict token_verdicts[MAX_JWT_VERIFIERS];
};

/* Where a value of this length can be put in its canonical form. */
static inline char *subject_room(struct subject *subject, int slot, size_t length)
{
    return buffer_room(&subject->forms[slot], length + CANONICAL_SLACK);
}
