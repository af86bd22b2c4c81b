/* A request limit's `limit`, `algorithm` and `overrides`: what each tier and customer gets. */
#pragma once

#include "policy/customers/customers.h"
#include "policy/requests/request_limit.h"

struct grant_nodes {
    const struct node *limit, *algorithm, *overrides;
};

/* A rate as it was written, which means the same under any policy. */
struct written_grant {
    bool is_unlimited;
    struct rate rate; /* with no period, a number of requests in flight */
    uint64_t burst;   /* or 0 */
};

/* What it comes to under a limit. */
int grant_make(const struct written_grant *written, const struct request_limit *limit,
               struct grant *grant, struct error *err);

/* Adds the tiers that a rate map names. */
int grants_collect_tiers(const struct node *limit, struct tiers *tiers, struct error *err);

/* Call it once the policy has all its tiers and customers, and the limit its match. */
int grants_read(const struct grant_nodes *nodes, const struct slots *slots,
                const struct tiers *tiers, const struct customers *customers,
                struct request_limit *limit, struct error *err);
