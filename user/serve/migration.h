/*
 * Moves connections to the daemon that takes over, so that their clients notice nothing.
 *
 * One is first *paused*: no more is read from it. Once it waits for no decision, it moves with its
 * unparsed input, its unsent output and its session. One that cannot move, since TLS or HTTP/2
 * holds its state, is marked as *closing* instead, and served until its protocol ends it.
 */
#pragma once

#include "base/message.h"
#include "serve/listener.h"

/* Marks those that cannot move. Returns whether one of them is still taking requests. */
bool migration_announce(struct pool *pool);

/* Pauses, or marks, the connections of a listener. */
void migration_pause(struct pool *pool, const struct listener *listener);
void migration_resume(struct pool *pool);

/* Ends the marked connections of a listener that are between requests, after their replies. */
void migration_close_idle(struct pool *pool, const struct listener *listener);

/* Appends those that are ready to `list`. They stay until `migration_forget`, which must come
 * before the loop's next turn if the message has been sent. */
void migration_export(struct pool *pool, struct ipc_message *message, json_t *list);
void migration_forget(struct pool *pool);

/* Serves an item of that list, if it came through a listener like this one. */
bool migration_import(const struct listener *listener, struct ipc_message *message,
                      const json_t *item);
