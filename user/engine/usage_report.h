/* Reads one page of the meter's rows (store/meter_rows.h) as JSON. */
#pragma once

#include "engine/normalise.h"
#include "store/meter.h"

enum { DEFAULT_PAGE_SIZE = 500, MAX_PAGE_SIZE = 1000 };

struct usage_query {
    bool is_previous;
    const char *limit;  /* or NULL for all */
    const char *cursor; /* or NULL */
    size_t page_size;
    nanos wall;
    /* NULL for all keys. Otherwise: the keys that begin with what it has of `among`. */
    const struct subject *subject;
    slot_set among;
};

typedef void usage_done(void *context, int code, const struct error *err);

/* Adds "usage", "next_cursor" and any "warning" to `result`, and calls `done`, now or later. If it
 * fails at once, it does not. */
int usage_report_start(struct usage_meter *meter, const struct request_policy *policy,
                       const struct usage_query *query, json_t *result, usage_done *done,
                       void *context, struct error *err);

/* An object of the attributes in the key of a row's name. */
json_t *usage_key_json(struct text key);
