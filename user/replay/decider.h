/*
 * Decides a replay's records in an engine of its own, settles them, and counts the outcomes.
 *
 * Usage and the report are larger than the processor's cache. So a few records are planned before
 * any is decided, and their waits for memory overlap.
 */
#pragma once

#include "engine/engine.h"
#include "replay/reorder.h"
#include "replay/replay.h"
#include "replay/report.h"

enum { DECIDER_BATCH = 8 };

struct planned_line {
    struct engine_context *context; /* its own, which keeps its subject for the report */
    struct source_line line;
    struct moment moment;
    struct record record;
};

struct decider {
    struct engine *engine;
    const struct policy *policy;
    struct report *report; /* the policy's limits, and then `deny` and `ban` */
    enum replay_each each;
    struct file_clock clock;
    struct queue endings;
    uint64_t total, refused, would_refuse, named;
    /* For a record that turns out to be bad. */
    void (*reject)(struct decider *decider, struct source_line line, const char *cause);
    size_t next_sweep; /* at this many keys */
    size_t count;
    struct planned_line planned[DECIDER_BATCH];
};

void decider_init(struct decider *decider, struct policy *policy, enum replay_each each);
void decider_clear(struct decider *decider);

/* Where the next record goes. */
static inline struct record *decider_room(struct decider *decider)
{
    return &decider->planned[decider->count].record;
}

/* Takes that record. What it points to, and the line, must last until the next flush. */
void decider_add(struct decider *decider, struct source_line line);
void decider_flush(struct decider *decider);
