/* Reads a file of addresses as its maker wrote it: a plain list, a table, another tool's
 * configuration, JSON or JSON Lines. Whatever could be meant in two ways is refused. */
#pragma once

#include "base/input.h"
#include "policy/addresses/address_set.h"

/* What a list is for, and what a line of another tool's file says to do. */
enum list_purpose { LIST_MATCHES, LIST_ALLOWS, LIST_DENIES };

struct feed_entry {
    struct text text; /* as written */
    struct address_range range;
};

struct feed {
    enum list_purpose purpose;
    int (*add)(void *context, struct feed_entry entry, struct error *err);
    void *context;

    /* Results. */
    uint64_t entries;
    bool is_blank;          /* it has not even a comment */
    enum list_purpose said; /* by its lines so far */
};

/* `input` is a regular file. Errors name it, and the line. */
int feed_read(struct feed *feed, struct input *input, struct error *err);

/* An address, a prefix or `a-b`, and nothing else. */
int address_range_parse(struct text text, struct address_range *range, struct error *err);
