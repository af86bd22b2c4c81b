/* Compiles a policy's matches into the tables that bpf/classify.h reads. */
#pragma once

#include "packet/address_tables.h"

struct classifier {
    bool has_numbers[NUMBER_FIELDS];
    struct rule_sets sets;
    uint16_t *service_sets; /* for each service */
    uint16_t *number_sets;  /* for each number of each field, up to the last field in use */
    size_t number_count;
    struct address_tables addresses;
};

int classifier_compile(const struct policy *policy, struct classifier *classifier,
                       struct error *err);
void classifier_clear(struct classifier *classifier);

/* Completes `config` for a program that has those of the policy's terms, or all if NULL. */
void classifier_configure(const struct classifier *classifier, const struct packet_policy *policy,
                          const struct rule_set *terms, struct filter_config *config);

struct payload_test payload_test_of(const struct payload *payload);
