/* Address lists as a policy writes them: addresses, prefixes, `a-b` ranges and `{file: PATH}`. */
#pragma once

#include "base/map.h"
#include "policy/address_set.h"
#include "policy/data_file.h"
#include "policy/node.h"

enum { MAX_ADDRESS_ENTRIES = 8000000 };

struct list_file {
    struct map_item item;
    char *path;
    size_t entries;
    bool is_blank; /* it has not even a comment */
};

/* What all the lists of one policy have in common. Its nodes point here. */
struct address_lists {
    struct data_quota quota;
    struct map files; /* by their paths as written */
};

void address_lists_init(struct address_lists *lists);
void address_lists_clear(struct address_lists *lists);

/* Reads one entry or a list of them into an empty set. */
int address_set_read(const struct node *node, struct address_set *set, struct error *err);

/*
 * Fails if a file that had entries has become blank, which is what a failed download leaves. Logs
 * each other file that is blank or has lost its entries. `last` is NULL at the start.
 */
int address_lists_succeed(const struct address_lists *lists, const struct address_lists *last,
                          struct error *err);
