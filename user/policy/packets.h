/* The packet depth of a policy: `interfaces`, `packets` and `memory.sources`. */
#pragma once

#include "policy/node.h"

struct packet_policy {
    uint64_t sources;
};

struct packet_nodes {
    const struct node *interfaces, *rules, *sources;
};

int packet_policy_read(const struct packet_nodes *nodes, bool dry_run, struct packet_policy *policy,
                       struct error *err);
/* Also after a failed read. */
void packet_policy_clear(struct packet_policy *policy);
