/*
 * The keys that sign a fleet's tickets. They are random, since store.secret is optional. Each hash
 * tag has its own, so that it comes from the same shard as the decision that needs it, and sooner.
 * Redis keeps the first that it is offered.
 */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "store/redis/batcher.h"

struct ticket_key {
    /* Tickets that were signed before Redis gave the current one still count here. */
    uint64_t current[2], previous[2];
    bool is_from_redis;
    nanos offer_at; /* on the timeline */
};

struct ticket_keys {
    struct batcher *batcher;
    struct ticket_key of_tag[HASH_TAG_COUNT];
    bool are_in_use;
    nanos fetch_at;
};

void ticket_keys_init(struct ticket_keys *keys, struct batcher *batcher);

/* Asks for the key of an id, unless it has lately, so that it comes before the next answer. */
void ticket_keys_refresh(struct ticket_keys *keys, uint64_t id, nanos now);

/* Once one key has been needed, asks for all that are missing, to have them in an outage. */
void ticket_keys_fetch_rest(struct ticket_keys *keys, nanos now);

/* Redis may have lost them, so all are offered again, before a daemon without any offers its own.
 */
void ticket_keys_mark_lost(struct ticket_keys *keys);

/* An operation that asks for a key, and what takes that over once it is done. */
struct operation *ticket_keys_offer(const struct ticket_keys *keys, uint64_t id);
void ticket_keys_take(void *context, struct operation *offer);

/* For a daemon that takes over, which may have no Redis to ask. */
json_t *ticket_keys_export(const struct ticket_keys *keys);
void ticket_keys_import(struct ticket_keys *keys, const json_t *list);

/* For the next start, likewise. Loading takes them off the front of `bytes`, if it has them all. */
void ticket_keys_save(const struct ticket_keys *keys, struct buffer *bytes);
bool ticket_keys_load(struct ticket_keys *keys, struct text *bytes);

uint64_t ticket_keys_sign(const struct ticket_keys *keys, uint64_t id, struct text bytes);
bool ticket_keys_verify(const struct ticket_keys *keys, const struct settlement *settlement);
