/* The `customers` section: who is listed, in which tier and with which attributes. */
#pragma once

#include "policy/customers/customer_id.h"
#include "policy/customers/tiers.h"
#include "policy/requests/attributes.h"

struct customer {
    struct map_item item;
    uint32_t tier;
    uint32_t cells; /* where its values lie in `cells`: one terminated string for each column */
};

struct customers {
    int by;           /* the slot that names a customer; NO_SLOT without the section */
    enum form form;   /* of that slot */
    int default_tier; /* or NO_TIER */
    size_t count;
    struct customer_map listed; /* from the file */
    struct customer_map named;  /* from `tiers`, which overrides the file's tier */
    int columns[MAX_SLOTS];     /* the slots that the file fills */
    int column_count;
    bool has_file, file_lacks_tiers;
    char *cells;
};

/* Call it after all else that uses attributes: it keeps only the file's columns that are used. */
int customers_read(const struct node *node, struct slots *slots, struct tiers *tiers,
                   struct customers *customers, struct error *err);
void customers_clear(struct customers *customers);

/* Reads a customer from the key of a map, which must not name a customer of its `earlier` keys. */
int customers_read_key(const struct customers *customers, const struct node *key,
                       const struct customer_map *earlier, struct written_customer *written,
                       struct error *err);
