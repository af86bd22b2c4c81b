/* Sets of addresses, as a policy lists them: addresses, prefixes, `a-b` ranges and `{file: PATH}`.
 */
#pragma once

#include "base/address.h"
#include "policy/node.h"

enum { MAX_ADDRESS_ENTRIES = 8000000 };

struct address_range {
    ip_address first, last;
};

/* Sorted ranges that do not overlap, each within one family. All zeros is the empty set. */
struct address_set {
    struct address_range *ranges;
    size_t count;
    size_t entries; /* as written, before merging */
};

/* Reads one entry or a list of them into an empty set. */
int address_set_read(const struct node *node, struct address_set *set, struct error *err);
void address_set_clear(struct address_set *set);

/* The first range that ends at or after `address`, or `set->count`. */
size_t address_set_seek(const struct address_set *set, ip_address address);

static inline bool address_set_contains(const struct address_set *set, ip_address address)
{
    size_t at = set->count ? address_set_seek(set, address) : 0;

    return at < set->count && set->ranges[at].first <= address;
}

/* Whether every address of `inner` is in `outer`. */
bool address_set_covers(const struct address_set *outer, const struct address_set *inner);
