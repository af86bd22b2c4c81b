/*
 * Servers and time for a fleet's store. Its connections end in memory, whatever address they name,
 * and its timers follow the rig's clock.
 */
#pragma once

#include <event2/buffer.h>

#include "fuzz/rig.h"
#include "store/redis/reply.h"

/* The target defines this. It adds its answer to `out`, or returns false to hang up. */
bool stage_answer(const redisReply *command, struct evbuffer *out);

/* Runs the loop until nothing more can happen without time passing. */
void stage_run(struct event_base *base);

/* Moves the clock on, and runs what is then due. */
void stage_wait(struct event_base *base, nanos span);

/* Closes the servers' ends. */
void stage_clear(struct event_base *base);
