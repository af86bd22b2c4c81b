/*
 * What the changes of a fleet (replica.h) mean to an engine. Their names and values are:
 *
 *     "tier CUSTOMER"      the tier, or "" once it is unset
 *     "ban PREFIX OWNER"   the owner
 *     "ban PREFIX"         MANUAL_BAN for that owner's ban, or "" for the lifting of every owner's
 *     "customer", "credit" see customer_records.h
 *     "reset ID"           see replication.c
 *
 * Version 1 had only the short name of a ban, with any owner for its value.
 */
#pragma once

#include "engine/replica.h"

struct engine;

/* The kind of row under which version 1 of the ledger has the names that were yet to be sent. */
#define UNSHARED_ROW "unshared"

struct replica *engine_replica(struct engine *engine);

/* From now on, records each ban that is made or lifted here. */
void replica_follow_bans(struct engine *engine);

/* tier_changes_set, recorded for the fleet. */
bool replica_set_tier(struct engine *engine, const char *customer, const char *tier);

/* Applies a sound change of a customer's terms or credits, and records it as made now. */
void replica_set_customer(struct engine *engine, struct change change);

/* Applies those that were read from the ledger. */
void replica_load_customers(struct engine *engine);

/* Records, as made now, how the engine has what such a row names. */
void replica_record_unshared(struct replica *replica, const struct engine *engine,
                             const char *name);

/* Adds what the engine got while it was in no fleet. */
void replica_adopt(struct replica *replica, const struct engine *engine, nanos now);

/* The name under which the replica has a change that Redis has under this one; free it. */
char *replica_change_name(const char *name, const char *value);

/*
 * Makes the engine's ban or tier agree with a stamped change, unless it does. Fails for a change
 * that is neither or makes no sense, and for a ban that there is no room for.
 */
int replica_apply(struct replica *replica, struct engine *engine, const struct change *change,
                  nanos redis_lead, struct error *err);
