/*
 * All of a daemon's listeners. A change of policy opens the new ones and closes those that are
 * gone; one that stays keeps its socket and its connections.
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "base/message.h"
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

/* Adds "listeners", "connections" and perhaps "not_listening". */
void frontend_status(const struct frontend *frontend, json_t *status);

/* For the old daemon of a hand-over, in this order. */

/* Has callers of the admin API wait, since their changes could not be saved. */
void frontend_pause_api(struct frontend *frontend);
void frontend_export_listeners(const struct frontend *frontend, struct ipc_message *message);
/* Stops accepting. Returns whether clients that have been told to leave have yet to. */
bool frontend_announce_close(struct frontend *frontend);
void frontend_pause(struct frontend *frontend);
/* These two are as in migration.h. */
void frontend_export_connections(struct frontend *frontend, struct ipc_message *message);
void frontend_forget_exported(struct frontend *frontend);
bool frontend_has_connections(const struct frontend *frontend);

/* For the new one: before its first change, and after. */
void frontend_import_listeners(struct frontend *frontend, struct ipc_message *message);
void frontend_import_connections(struct frontend *frontend, struct ipc_message *message);

/* For whichever of them stays. */
void frontend_resume(struct frontend *frontend);
