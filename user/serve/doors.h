/*
 * Every door of a daemon. A change of policy opens what is new and closes what is gone; a listener
 * that stays keeps its socket and its connections.
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "engine/engine.h"
#include "policy/listen.h"

struct doors;
struct doors_change;

struct doors *doors_new(struct event_base *base, struct engine *engine);
void doors_free(struct doors *doors);

/* Binds the new addresses, on any thread, one change at a time. `doors` is NULL for the first. */
int doors_prepare(const struct doors *doors, const struct listen_policy *next,
                  struct doors_change **change, struct error *err);
/* Each frees the change. `next` must still be there. */
void doors_commit(struct doors *doors, const struct listen_policy *next,
                  struct doors_change *change);
void doors_discard(struct doors_change *change);

/* Adds "listeners" and "connections". */
void doors_status(const struct doors *doors, json_t *status);
