/* Reads a request limit's `cost` and `count`: how much of it a request uses. */
#pragma once

#include "base/bitmap.h"
#include "policy/requests/match.h"

enum {
    MAX_COST_RULES = 256, /* they are tried in turn */
    FIRST_STATUS = 100,
    END_STATUS = 600,
};

struct cost_rule {
    struct match match;
    uint64_t units;
    int slot; /* of the attribute that gives the cost instead, or NO_SLOT */
};

struct costs {
    struct cost_rule *rules; /* with none, the request's cost holds */
    size_t count;
    bool has_attribute, has_zero;
    uint64_t *counted; /* a bitmap of the statuses that keep their charge, or NULL for all */
};

int costs_read(const struct node *cost, const struct node *count, struct slots *slots,
               struct costs *costs, struct error *err);
void costs_clear(struct costs *costs);

/* The first rule that holds under a reading of the path; one of cost 1 if none does. */
const struct cost_rule *costs_find(const struct costs *costs, const struct values *values,
                                   size_t reading);

static inline bool costs_count_status(const struct costs *costs, unsigned status)
{
    return !costs->counted || bitmap_has(costs->counted, status);
}

/* "401, 403" or "100-499". */
struct words costs_status_words(const struct costs *costs);
