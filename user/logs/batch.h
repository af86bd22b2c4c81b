/* The records that `follow` sends to the daemon, in a form that costs its loop little to read. */
#pragma once

#include "base/buffer.h"
#include "logs/record.h"

/* Adds the request, its addresses and its ending, but not its times. */
void log_batch_add(struct buffer *batch, const struct record *record);

/* Takes the next record, which points into the batch. Returns 1, or 0 at the end. */
int log_batch_take(struct text *batch, struct record *record, struct error *err);
