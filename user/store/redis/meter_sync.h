/*
 * Shares a meter with the fleet, through meter.lua. It sends the totals of each save, and all of
 * the file's at the start, after a long outage, and when Redis has lost some. Sending one twice
 * does no harm. One call is in flight at a time.
 */
#pragma once

#include "store/meter.h"
#include "store/redis/call.h"

struct meter_sync;

/* Becomes the meter's listener. Nothing is sent until the meter is next saved. */
struct meter_sync *meter_sync_open(struct usage_meter *meter, struct servers *servers);

/* Sends nothing more. The servers are closed next, and then it is freed. */
void meter_sync_stop(struct meter_sync *sync);
void meter_sync_free(struct meter_sync *sync);

/* Whether Redis has all that has been saved. */
bool meter_sync_is_current(const struct meter_sync *sync);
