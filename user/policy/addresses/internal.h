/* What the readers of text and of JSON feeds share. */
#pragma once

#include "policy/addresses/feed.h"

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

int feed_read_text(struct feed *feed, struct input *input, struct error *err);
int feed_read_json(struct feed *feed, struct input *input, struct error *err);
