/* One entry of an address list, in the spellings that feeds use, and the words around it. */
#pragma once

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

/* An address, a prefix or `a-b`, and nothing else. */
int address_range_parse(struct text text, struct address_range *range, struct error *err);

enum spelling {
    SPELT_OTHER,
    SPELT_BROKEN,  /* like an address, but none; `feed_explain_broken` says why */
    SPELT_ADDRESS, /* a bare one */
    SPELT_RANGE,   /* anything with a length or an end */
};

/* Also takes zero padding, a port, a netmask and `198.51.100.*`. */
enum spelling feed_parse(struct text text, struct address_range *range);
int feed_explain_broken(struct text text, struct error *err);

/* From two addresses. */
bool feed_join(struct address_range first, struct address_range last, struct address_range *range);

/* Whether a column's or a member's name is that of a range's first or last address. */
bool feed_names_start(struct text name);
bool feed_names_end(struct text name);

/* LIST_MATCHES for a word that neither allows nor denies. */
enum list_purpose feed_verb(struct text word);
/* Fails if an entry with this verb does not belong in the list. */
int feed_check_verb(struct feed *feed, enum list_purpose verb, struct text word, struct error *err);

static inline int feed_add(struct feed *feed, struct feed_entry entry, struct error *err)
{
    feed->entries++;
    return feed->add(feed->context, entry, err);
}

/* `words` has a space before and after each. Letter case does not count. */
bool is_one_of(struct text word, const char *words);
