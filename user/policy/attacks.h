/* The policy's `attacks` section. */
#pragma once

#include "policy/syntax/node.h"

struct attack_policy {
    double least_rate; /* packets a second */
    char **hook;       /* a program and its arguments, then NULL; or NULL */
};

int attack_policy_read(const struct node *node, struct attack_policy *policy, struct error *err);
void attack_policy_clear(struct attack_policy *policy);
