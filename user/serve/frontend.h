/*
 * All of a daemon's listeners. A change of policy opens the new ones and closes those that are
 * gone; one that stays keeps its socket and its connections.
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "engine/engine.h"
#include "policy/listen.h"

struct frontend;
struct frontend_change;

int frontend_new(struct event_base *base, struct frontend **frontend, struct error *err);
void frontend_free(struct frontend *frontend);

/* Binds the new addresses, on any thread, one change at a time. */
int frontend_prepare(const struct frontend *frontend, const struct listen_policy *next,
                     struct frontend_change **change, struct error *err);
/* Each frees the change. The engine must have the new policy by now. */
void frontend_commit(struct frontend *frontend, struct engine *engine,
                     struct frontend_change *change);
void frontend_discard(struct frontend_change *change);

/* Adds "listeners" and "connections". */
void frontend_status(const struct frontend *frontend, json_t *status);
