/* Prints a list that the daemon gives a page at a time, and that may have a million items. */
#pragma once

#include "cli/command.h"
#include "cli/output.h"

struct listing {
    const char *command;
    const char *key;  /* of the items, in the daemon's pages and in the JSON that is printed */
    const char *name; /* the member that tells items apart, and fills the first column */
    const char *kind; /* optional: a member that tells apart items of one name */
    int (*compare)(const char *name, const char *other);
    const char *titles, *alignment; /* as for a table */
    /* The other cells of an item's row, with a '|' between them, as a string to free. */
    char *(*cells)(const json_t *item);
    const char *if_empty;
};

int listing_print(const struct invocation *invocation, const struct listing *listing,
                  struct error *err);
