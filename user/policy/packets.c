#include "policy/packets.h"

int packet_policy_read(const struct packet_nodes *nodes, bool dry_run, struct packet_policy *policy,
                       struct error *err)
{
    return node_count(nodes->sources, 1, 100000000, &policy->sources, err);
}

void packet_policy_clear(struct packet_policy *policy)
{
    *policy = (struct packet_policy){0};
}
