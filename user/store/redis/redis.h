/* The store of a fleet. It answers within store.timeout, whatever becomes of Redis. */
#pragma once

#include "base/json.h"
#include "base/log.h"
#include "base/message.h"
#include "store/redis/control.h"
#include "store/redis/pending.h"
#include "store/redis/settlements.h"

/* Each part uses only those above it. */
struct redis_store {
    struct store store;
    struct credentials *credentials;
    struct servers servers;
    struct discovery *discovery;
    struct control control; /* started by engine/replication.c */
    struct batcher batcher;
    struct cache cache;
    struct resets resets;
    struct recovery recovery;
    struct backlog backlog;
    struct pending_queue pending;
    struct settlements settlements;

    struct event *tick;
    char *backlog_directory; /* or NULL */
    nanos degraded_since;    /* on the monotonic clock; 0 while it is not */
    uint64_t outages, logged_fallbacks, logged_damaged;
    struct log_throttle fallback_throttle, damage_throttle;
};

/* Takes the credentials over, and starts to connect. The other arguments must outlive it. */
struct redis_store *redis_store_open(struct event_base *base, struct worker *resolver,
                                     struct credentials *credentials, struct memory_store *cache,
                                     struct timeline *timeline);

/* Loads the backlog and unsent settlements from a directory, and saves them there on closing. */
void redis_store_use_backlog(struct redis_store *redis, const char *directory);

/* For a hand-over: the old daemon exports it, and drops it once it has been sent. */
void redis_store_export_backlog(const struct redis_store *redis, struct ipc_message *message);
void redis_store_drop_backlog(struct redis_store *redis);
void redis_store_import_backlog(struct redis_store *redis, const struct ipc_message *message);

/* Takes over new passwords and settings; false, taking nothing, if they are for other keys. */
bool redis_store_renew(struct redis_store *redis, struct credentials *credentials);

/* Answers what is pending, and whatever comes later, as it would without Redis. */
void redis_store_wind_up(struct redis_store *redis);

/* Winds it up first. */
void redis_store_close(struct redis_store *redis);

/* The fleet knows of this reset. It may be told more than once, unless it has no epoch. */
void redis_store_note_reset(struct redis_store *redis, struct reset reset);

/* See backlog_adopt. */
void redis_store_adopt(struct redis_store *redis, uint64_t id, bool is_uncounted);

/* Adds to status's "store". */
void redis_store_status(const struct redis_store *redis, json_t *store);
