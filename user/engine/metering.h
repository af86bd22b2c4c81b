/*
 * Gives the meter (store/meter.h) what requests use of the limits that are metered: the cost of
 * each that goes ahead, reports and refunds, and later the difference that a settlement makes.
 *
 * A ticket carries the name of each row that it may change, so any daemon can settle it, and into
 * the period of its request.
 */
#pragma once

#include "engine/plan.h"
#include "store/meter.h"

/* What a batch uses under one key. */
struct metered_use {
    uint32_t check; /* its position in the plan */
    /* The charge whose part of the ticket carries the row's name, if the limit gives tickets. */
    uint32_t carrier;
    bool has_own_carrier; /* which stands in for a charge that the limit does not make */
    bool is_check, is_listed;
    enum rate_calendar calendar;
    struct span period;
    uint64_t id;
    int64_t units;
    size_t key_at; /* in the plan's `metered_keys` */
};

/* For the request that has just been planned and costed, while its subject is at hand. */
int metering_plan(struct plan *plan, const struct request *request, struct error *err);

/* Once the batch is decided, and is no peek. */
void metering_record(const struct plan *plan, bool went_ahead);

/* Adds the name of its row to `out`. */
void metering_name(const struct plan *plan, const struct metered_use *use, struct buffer *out);

/* Adds "ATTRIBUTE=VALUE" as a row's name has it. A value that is secret, long or not plain text is
 * replaced by its digest. */
void metering_add_part(const struct slots *slots, int slot, struct text value, struct buffer *out);

/* Changes a row by its name. */
void metering_adjust(struct usage_meter *meter, struct text name, bool is_listed, int64_t units);
