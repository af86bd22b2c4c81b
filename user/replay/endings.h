/* The tickets of a replay's requests, each settled when its request ends. */
#pragma once

#include "engine/engine.h"
#include "logs/record.h"
#include "replay/queue.h"

/* Settles at once if the request takes no time; otherwise adds it to `endings`. */
void endings_add(struct queue *endings, struct engine_context *context, struct text ticket,
                 const struct record *record, nanos now);

/* Settles those that have ended by `now`, each at its own time. */
void endings_settle(struct queue *endings, struct engine_context *context, nanos now);
