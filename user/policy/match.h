/* A request limit's `match`. */
#pragma once

#include "base/map.h"
#include "policy/address_set.h"
#include "policy/attributes.h"

/* A request's attributes in their one form (policy/forms.h). */
struct values {
    slot_set present;
    struct text texts[MAX_SLOTS]; /* of those present; the address's is its sixteen bytes */
    ip_address address;
};

static inline struct text values_get(const struct values *values, int slot)
{
    return values->present & SLOT_BIT(slot) ? values->texts[slot] : TEXT("");
}

struct pattern {
    struct text text; /* terminated */
    bool has_wildcard;
    bool implied; /* "/a" for a written "/a/" and a star */
};

/* One attribute must be one of these. */
struct condition {
    int slot;
    struct pattern *patterns; /* those with a wildcard come first */
    size_t count;
    size_t walked;    /* how many are tried in turn; the rest are in `exact` */
    struct map exact; /* of bare items */
    struct address_set addresses;
};

struct match {
    struct condition *conditions; /* the tier's is not among them */
    size_t count;
    struct condition tier; /* with no patterns if any tier will do */
};

int match_read(const struct node *node, struct slots *slots, struct match *match,
               struct error *err);
void match_clear(struct match *match);

/* Leaves the tier out, which a limit settles once for each tier. */
bool match_holds(const struct match *match, const struct values *values);

bool match_admits_tier(const struct match *match, const char *tier);
