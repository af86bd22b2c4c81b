/* The engine's control commands. */
#pragma once

#include "daemon/engine_log.h"
#include "daemon/part.h"
#include "engine/persistence.h"

/* What the daemon runs around its engine. */
struct engine_services {
    struct engine *engine;
    struct persistence *persistence;
    struct usage_meter *meter;
    struct meter_sync *meter_sync; /* NULL outside a fleet */
    struct engine_log log;
    struct event *tick;
    nanos next_save;
    struct worker *resolver;         /* of the names of a fleet's servers */
    struct redis_store *redis;       /* NULL outside a fleet */
    struct replication *replication; /* the same */
    bool has_joined; /* since the start, it has read the fleet's changes or found Redis away */
};

/* ban {prefixes, for, owner, revert_after, ssh}, confirm, unban {prefixes, owner}, bans {cursor} */
int command_ban(struct daemon *daemon, struct call *call, struct error *err);
int command_confirm(struct daemon *daemon, struct call *call, struct error *err);
int command_unban(struct daemon *daemon, struct call *call, struct error *err);
int command_bans(struct daemon *daemon, struct call *call, struct error *err);
/* ban-get {address} */
int command_ban_get(struct daemon *daemon, struct call *call, struct error *err);

/* tier-set {customer, tier}, tier-unset {customer}, tier-list {cursor} */
int command_tier_set(struct daemon *daemon, struct call *call, struct error *err);
int command_tier_unset(struct daemon *daemon, struct call *call, struct error *err);
int command_tier_list(struct daemon *daemon, struct call *call, struct error *err);

/* customer-get {customer}, customer-delete {customer}, customer-list {cursor} */
int command_customer_get(struct daemon *daemon, struct call *call, struct error *err);
int command_customer_delete(struct daemon *daemon, struct call *call, struct error *err);
int command_customer_list(struct daemon *daemon, struct call *call, struct error *err);
/* {customer, tier, attributes, limits, month_starts_on}. customer-put replaces those fields,
 * customer-patch changes the ones given, and customer-set does so or adds the customer. */
int command_customer_put(struct daemon *daemon, struct call *call, struct error *err);
/* credit {customer, amount, idempotency_key, limit} */
int command_credit(struct daemon *daemon, struct call *call, struct error *err);

/* usage {attributes, period, limit, page_size, cursor} */
int command_usage(struct daemon *daemon, struct call *call, struct error *err);

/* explain {attributes}, reset {attributes, limit} */
int command_explain(struct daemon *daemon, struct call *call, struct error *err);
int command_reset(struct daemon *daemon, struct call *call, struct error *err);

/* follow {wanted, data}: see logs/wanted.h and logs/batch.h */
int command_follow(struct daemon *daemon, struct call *call, struct error *err);

/* Holds the answer back until what the command changed is on the disk. A request that says
 * that "more" will follow leaves the waiting to the last one. */
void answer_when_saved(struct daemon *daemon, struct call *call);
/* The same for a command that changes usage too. */
void answer_when_usage_is_saved(struct daemon *daemon, struct call *call);

/* Of bans or tiers: about two milliseconds of the loop's time. */
enum { PAGE_ITEMS = 1000 };

/*
 * Answers with up to `most` of a map's items under `key`, and a "cursor" to ask with for the next,
 * or 0. No item that stays in the map is missed, but one may come twice. `show` may return NULL.
 */
void answer_with_page(struct call *call, const char *key, const struct map *map,
                      json_t *(*show)(struct engine *engine, const void *item),
                      struct engine *engine, int most);

/* A prefix's bans, from the longest on; NULL if that is NULL or has run out. */
json_t *ban_json(struct engine *engine, const struct ban *longest);
