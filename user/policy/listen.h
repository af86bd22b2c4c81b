/* The `listen` section. */
#pragma once

#include "policy/node.h"

struct listen_policy {
    nanos max_hold;
};

int listen_policy_read(const struct node *node, struct listen_policy *listen, struct error *err);
/* Also after a failed read. */
void listen_policy_clear(struct listen_policy *listen);
