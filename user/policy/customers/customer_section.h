/* Reads the `customers` section, and the file that it names. */
#pragma once

#include "policy/customers/customers.h"

/* The key of each limit. */
struct limit_keys {
    const slot_set *items;
    size_t count;
};

/* Call it after all else that uses attributes: it keeps only the file's columns that are used. */
int customers_read(const struct node *node, struct limit_keys keys, struct slots *slots,
                   struct tiers *tiers, struct customers *customers, struct error *err);
