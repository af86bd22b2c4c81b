/*
 * Reads and changes customers and members for commands. Each change is checked against the policy
 * in force, and is then made whole or not at all. An error starts with the field that it is about,
 * unless that is the name.
 */
#pragma once

#include "engine/identify.h"

struct engine;

/*
 * Reads "NAME", or "ATTRIBUTE=NAME" to say what kind of name it is. A bare name is an account's
 * unless only a member has it, or is new and `fields`, which may be NULL, give it an account.
 */
int customer_find(struct engine *engine, const char *written, const json_t *fields,
                  struct customer_name *name, struct error *err);

bool customer_is_in_policy(const struct engine *engine, struct customer_name *name);

/* Fails with -ENOENT unless the policy or a command lists it. */
int customer_check_known(struct engine *engine, struct customer_name *name, struct error *err);

/* Fails if it is a member, whose `field` is its account's. */
int customer_check_has_plan(struct engine *engine, const struct customer_name *name,
                            const char *field, struct error *err);

/* Its tier, listed or by default; or NO_TIER. */
int customer_tier(struct engine *engine, struct customer_name *name);

/* NULL if commands have given it no terms or credits. */
const struct customer_record *customer_record_of(struct engine *engine, struct customer_name *name);

/* Adds all that is known of it to an object. */
void customer_describe(struct engine *engine, struct customer_name *name, json_t *result);

/* What commands have set: tier, attributes, limits and month_starts_on. Release it. */
json_t *customer_fields(struct engine *engine, struct customer_name *name);

/* Replaces all of those. */
int customer_put(struct engine *engine, struct customer_name *name, const json_t *fields,
                 struct error *err);

/* Leaves only what the policy says of it. */
int customer_delete(struct engine *engine, struct customer_name *name, struct error *err);

/* Changes only the tier, of one whose tier can be meant. */
int customer_set_tier(struct engine *engine, struct customer_name *name, const char *tier,
                      struct error *err);
