/* Compiles `allow`, `deny` and the rules' addresses into what bpf/lists.h searches. */
#pragma once

#include "packet/rule_sets.h"
#include "policy/policy.h"

struct address_tables {
    bool used[SIDES];
    struct boundary *boundaries;
    size_t boundary_count;
    uint32_t *starts; /* an index of the boundaries */
    size_t start_count;
    struct directory directories[SIDES][FAMILIES];
    __u64 *sieve;
    size_t sieve_words;
    uint32_t set_of_unlisted;
};

void address_tables_compile(const struct policy *policy, struct rule_sets *sets,
                            struct address_tables *tables);
void address_tables_clear(struct address_tables *tables);
