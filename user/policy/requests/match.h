/* Reads a request limit's `match`, and tests requests against it. */
#pragma once

#include "base/map.h"
#include "policy/requests/pattern_index.h"

struct pattern {
    struct text text;                /* terminated */
    size_t head_length, tail_length; /* before its first star, and after its last */
    bool has_wildcard;
    bool implied;       /* "/a" for a written "/a/" and a star, or HEAD for GET */
    const char *advice; /* if it looks like another program's syntax */
};

/* One attribute must be one of these or, for `not`, none of some matches may hold. */
struct condition {
    int slot;                 /* NO_SLOT for `not` */
    struct pattern *patterns; /* those with a wildcard come first */
    size_t count;
    size_t tried;                /* how many are compared; the rest are in `exact` */
    struct pattern_index *index; /* of those, if they are many */
    struct map exact;            /* of bare items */
    struct address_set addresses;
    struct match *excluded;
    size_t excluded_count;
};

struct match {
    struct condition *conditions; /* the tier's is not among them */
    size_t count;
    struct condition tier; /* with no patterns if any tier will do */
    slot_set slots;        /* all that it looks at */
};

bool match_key_is_not(const struct node *key);

int match_read(const struct node *node, struct slots *slots, struct match *match,
               struct error *err);
void match_clear(struct match *match);

/* Under any reading of the path. Leaves `tier` out, which a limit settles once for each tier. */
bool match_holds(const struct match *match, const struct values *values);

/* For a match that holds: whether it does under this reading. */
bool match_admits_path(const struct match *match, const struct values *values, size_t reading);

/* Whether any request of this tier could match. */
bool match_admits_tier(const struct match *match, struct text tier);
