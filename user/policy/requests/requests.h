/* The request layer of a policy: the limits of `requests`, and the sections that they draw on. */
#pragma once

#include "policy/customers/customers.h"
#include "policy/requests/match_index.h"
#include "policy/requests/request_limit.h"

enum {
    MAX_LIMITS = MAX_MATCHES,
    MAX_EXEMPT = 64, /* each is tried on every request */
    MAX_PREFETCHED_LIMITS = 4,
};

struct request_policy {
    struct slots slots;
    struct jwt_verifiers jwt;
    struct tiers tiers;
    struct customers customers;
    struct request_limit *limits;
    size_t count;
    struct match_index index;
    struct match *exempt;
    size_t exempt_count;
    bool has_costs;     /* some limit has a cost of its own, gives tickets, or is metered */
    size_t meter_count; /* of limits that are metered */
    /* Limits that a customer's requests all meet, under a key that the name alone gives. */
    const struct request_limit *prefetched[MAX_PREFETCHED_LIMITS];
    size_t prefetched_count;
    struct map names; /* by name_hash; each tag is a position in `limits` */
    char *timezone;   /* NULL for UTC */
    uint64_t memory;
};

struct request_nodes {
    const struct node *limits, *exempt, *customers, *attributes, *timezone, *memory;
};

int request_policy_read(const struct request_nodes *nodes, bool dry_run,
                        struct request_policy *policy, struct header_sources *headers,
                        struct error *err);
/* Also after a failed read. */
void request_policy_clear(struct request_policy *policy);

/* allowance_words, or "3 in flight". */
struct words limit_allowance_words(const struct request_limit *limit,
                                   const struct allowance *allowance);

/* NULL if there is no limit of this name. */
const struct request_limit *request_policy_find(const struct request_policy *policy,
                                                const char *name);
