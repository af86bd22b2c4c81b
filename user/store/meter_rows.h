/*
 * Usage for invoices, by readable key, limit and period. A row's name is
 *
 *     ATTRIBUTE=VALUE [US ATTRIBUTE=VALUE]... RS LIMIT RS CALENDAR START END
 *
 * with times in seconds on the wall clock. US and RS are control characters, which no value has, so
 * in the order of bytes the rows of a key lie together, followed by those of longer keys.
 *
 * Each daemon counts as an *origin* of its own, and both of its counts only grow. Copies therefore
 * merge in any order: the larger wins, and origins add up.
 */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "limit/calendar.h"

#define METER_PART_MARK "\x1f"
#define METER_FIELD_MARK "\x1e"
/* Sorts after every name. */
#define METER_END "\xff"

/* Counts stop here, so that two can be added. */
#define METER_MAX_COUNT 4000000000000000000ULL

struct meter_row {
    struct map_item item; /* its tag is set for a listed customer's, which is never dropped */
    size_t name_at;
    uint64_t origin;
    uint64_t charged, refunded;
};

struct meter_rows {
    struct map map;
    struct buffer names; /* each is terminated */
};

#define METER_ROWS ((struct meter_rows){MAP_OF(struct meter_row), {0}})

/* Under an id that it does not have yet. */
struct meter_row *meter_rows_add(struct meter_rows *rows, uint64_t id, struct text name);

/* For rows that are only read in order. */
static inline struct meter_row *meter_rows_append(struct meter_rows *rows, struct text name)
{
    return meter_rows_add(rows, rows->map.count, name);
}

static inline const char *meter_rows_name(const struct meter_rows *rows,
                                          const struct meter_row *row)
{
    return rows->names.data + row->name_at;
}

static inline size_t meter_rows_bytes(const struct meter_rows *rows)
{
    return map_bytes(&rows->map) + rows->names.length;
}

/* Leaves them empty and usable. */
void meter_rows_clear(struct meter_rows *rows);

static inline uint64_t meter_sum(uint64_t count, uint64_t more)
{
    return count + more < METER_MAX_COUNT ? count + more : METER_MAX_COUNT;
}

struct meter_name {
    struct text key, limit;
    enum rate_calendar calendar;
    struct span period;
};

/* Ends a name whose key is in `name`. */
void meter_name_finish(struct buffer *name, const char *limit, enum rate_calendar calendar,
                       struct span period);

bool meter_name_parse(const char *name, struct meter_name *parsed);

/* In seconds: when its period has stopped being the previous one. 0 if the name is malformed. */
int64_t meter_name_kept_until(const char *name);

/* The rows whose names lie between two, which are left out. All origins of a name come together. */
struct meter_read {
    const char *after, *before;
    size_t most;   /* names */
    bool is_fresh; /* it must have all that this daemon has counted so far */
    /* Called once, from the event loop, and takes the rows over. */
    void (*done)(struct meter_read *read, int code, const struct error *err);
    struct meter_rows rows;
    bool is_last; /* there are no more in the range */
};
