/*
 * Counts usage for invoices (meter_rows.h). The event loop only adds up what is new; a thread of
 * the meter's own adds that to the file, and does all reading. Nothing is evicted.
 */
#pragma once

#include "base/json.h"
#include "base/log.h"
#include "base/worker.h"
#include "store/meter_file.h"

/* Shares the rows with a fleet. */
struct meter_listener {
    /* After each save: takes over the totals of the rows that have changed, which may be none. */
    void (*saved)(void *context, struct meter_rows totals);
    /* Reads the fleet's rows. */
    void (*read)(void *context, struct meter_read *read);
    void *context;
};

struct usage_meter {
    struct meter_rows unsaved;
    uint64_t budget; /* of memory for those; the file may take a multiple */
    uint64_t dropped, file_bytes;
    struct meter_listener listener; /* zeroed outside a fleet */
    struct error failure, loss;     /* each is empty unless something is or went wrong */
    struct log_throttle drop_throttle;

    struct worker *worker;
    bool is_released;
    /* Reads that wait for the save that is running, and for the next. */
    struct meter_read **waiting[2];
    size_t waiting_count[2];
    bool is_saving; /* the thread then owns what follows */
    struct meter_file file;
    struct meter_write write;
    int code;
    struct error err, file_loss;
};

int meter_open(const char *directory, struct event_base *base, struct usage_meter **meter,
               struct error *err);
/* Saves what is left, and waits for that. */
void meter_close(struct usage_meter *meter);

/* Lets go of the file, for a daemon that takes over, which gets all later saves. Call it until it
 * returns true. */
bool meter_release(struct usage_meter *meter);
void meter_reclaim(struct usage_meter *meter);

/* NULL if it has not been counted in since the last save. */
static inline struct meter_row *meter_find(struct usage_meter *meter, uint64_t id)
{
    return map_find(&meter->unsaved.map, id);
}

/* For an id that was not found, and that no other name has. NULL if there is no room. */
struct meter_row *meter_add(struct usage_meter *meter, uint64_t id, struct text name,
                            bool is_listed);

/* `row` may be NULL, and the units are then counted as dropped. */
static inline void meter_count(struct usage_meter *meter, struct meter_row *row, int64_t units)
{
    if (!row)
        meter->dropped = meter_sum(meter->dropped, units > 0 ? (uint64_t)units : 0);
    else if (units >= 0)
        row->charged = meter_sum(row->charged, (uint64_t)units);
    else
        row->refunded = meter_sum(row->refunded, (uint64_t)-units);
}

/* Starts to save, unless it is saving. */
void meter_save(struct usage_meter *meter);

/* Reads the fleet's rows or, outside one, the file's. */
void meter_read(struct usage_meter *meter, struct meter_read *read);
/* Reads the file's, as far as they have been saved. */
void meter_read_own(struct usage_meter *meter, struct meter_read *read);

/* Waits for what its thread has been given, and calls back. */
void meter_drain(struct usage_meter *meter);

/* Frees rows on its thread: millions take too long for the loop. */
void meter_discard(struct usage_meter *meter, struct meter_rows rows);

/* Why the rows may lack some usage, or NULL. */
json_t *meter_warning(const struct usage_meter *meter);

/* Adds "meter" to the status, and sentences to the store's `problems`. */
void meter_status(const struct usage_meter *meter, json_t *status, json_t *problems);
