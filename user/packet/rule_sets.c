#include "packet/rule_sets.h"

#include <search.h>
#include <string.h>

struct numbered_set {
    struct rule_set set; /* first, so that a set can stand as the key */
    uint32_t number;
};

static int compare_sets(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct rule_set));
}

uint32_t rule_sets_number(struct rule_sets *sets, const struct rule_set *set)
{
    struct numbered_set **known = tfind(set, &sets->tree, compare_sets);

    if (known)
        return (*known)->number;

    struct numbered_set *added = xcalloc(1, sizeof *added);
    *added = (struct numbered_set){*set, (uint32_t)sets->count};
    must(tsearch(added, &sets->tree, compare_sets));
    *APPEND(sets->sets, sets->count) = *set;
    return added->number;
}

void rule_sets_clear(struct rule_sets *sets)
{
    tdestroy(sets->tree, free);
    free(sets->sets);
}
