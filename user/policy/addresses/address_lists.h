/* Address lists as a policy writes them: addresses, prefixes, `a-b` ranges, `{file: PATH}`,
 * `{country: ...}` and `{asn: ...}`. */
#pragma once

#include "policy/addresses/feed.h"
#include "policy/addresses/geo.h"
#include "policy/syntax/data_file.h"
#include "policy/syntax/node.h"

enum { MAX_ADDRESS_ENTRIES = 8000000 };

/* What all the lists of one policy have in common. Its nodes point here. */
struct address_lists {
    struct data_quota quota;
    struct data_files files; /* and all others that the policy names */
    struct geo geo;
};

void address_lists_init(struct address_lists *lists);
void address_lists_clear(struct address_lists *lists);

/* Reads one entry or a list of them into an empty set. */
int address_set_read(const struct node *node, enum list_purpose purpose, struct address_set *set,
                     struct error *err);
