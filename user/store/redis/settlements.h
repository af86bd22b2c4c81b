/*
 * Settles tickets in Redis, within store.timeout. Each adjustment is an operation that also uses up
 * its claim, so it can be sent again until Redis has answered. Meanwhile it is made in the cache.
 */
#pragma once

#include "base/message.h"
#include "store/redis/backlog.h"
#include "store/redis/ticket_keys.h"

enum { RECENT_CLAIMS = 1 << 16 };

struct settlements {
    struct backlog *backlog;
    struct ticket_keys keys;
    struct claim_issuer issuers[HASH_TAG_COUNT];
    TAILQ_HEAD(, waiting_settlement) waiting; /* oldest first */
    struct event *deadline;
    STAILQ_HEAD(, sent_adjustment) unsent;
    size_t unsent_count;
    uint64_t dropped; /* for want of room there */
    bool is_drained;
    /* Hashes of claims used here, to know a repeat without Redis. Each displaces another. */
    uint64_t recent_claims[RECENT_CLAIMS];
};

void settlements_init(struct settlements *settlements, struct backlog *backlog);
/* Clear the batcher first. */
void settlements_clear(struct settlements *settlements);

struct claim settlements_open_claim(struct settlements *settlements, uint64_t id, nanos lifetime);

/* As a store's `settle`, for ids that have their hash tags. */
int settlements_submit(struct settlements *settlements, struct settlement *settlement);

/* Sends what is unsent. Call it several times a second. */
void settlements_sweep(struct settlements *settlements);

/* For a hand-over: the keys, and what is unsent, which the old daemon then drops. */
void settlements_export(const struct settlements *settlements, struct ipc_message *message);
void settlements_drop_unsent(struct settlements *settlements);
void settlements_import(struct settlements *settlements, const struct ipc_message *message);

/* The same for a file. It gets nothing if there have been no tickets. */
void settlements_save(const struct settlements *settlements, struct buffer *content);
int settlements_load(struct settlements *settlements, struct text content, struct error *err);

/* Answers those that wait, and makes no later one wait. */
void settlements_drain(struct settlements *settlements);
