/*
 * A server writes a line when its request ends. To know what was in flight, replay holds lines
 * back, and takes them in the order in which they started.
 */
#pragma once

#include "base/buffer.h"
#include "logs/record.h"
#include "replay/queue.h"

/* Where a record came from. */
struct source_line {
    uint64_t number;
    struct text text; /* once held, only its start */
};

enum { MAX_EXCERPT = 200 };

/* All zeros is empty. */
struct reorder {
    struct queue queue;
    size_t bytes;
    nanos latest_end, last_start;
    struct buffer scratch;
    void *taken;
};

/* Whether the record comes after a step back in time, so that all before it must be taken first. */
bool reorder_is_step(const struct reorder *reorder, const struct record *record);

void reorder_add(struct reorder *reorder, const struct record *record, struct source_line line);

/*
 * The next that no later line is likely to have started before, or with `is_last` any. Its time is
 * its start. It is valid until the next call.
 */
bool reorder_take(struct reorder *reorder, bool is_last, struct record *record,
                  struct source_line *line);

void reorder_clear(struct reorder *reorder);
