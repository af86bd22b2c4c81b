/* Keeps an operator from cutting off the SSH connection that a command came through. */
#pragma once

#include "engine/engine.h"
#include "policy/policy.h"

struct filter;
struct live_rule;

/* The code of a refusal. */
enum { ELOCKOUT = 4001 };

/* The connections that a change is to spare. It is enough that one of them goes on working. */
struct guard {
    struct guarded *connections;
    size_t count;
};

/* `connections` is as in `struct safeguards`. What cannot be read is left out. */
struct guard guard_of(const char *connections);
void guard_clear(struct guard *guard);

/* A ban on a client does no harm only for as long as the policy allows the client, or is a dry run,
 * so a new policy has to be judged with the bans in mind. */
void guard_note_bans(struct guard *guard, struct engine *engine);

/* So does a live rule. `filter` may be NULL. */
void guard_note_live_rules(struct guard *guard, const struct filter *filter);

/* Each fails if the change would drop the packets of every connection. */
int guard_check_policy(const struct guard *guard, const struct policy *policy, struct error *err);
/* It notes the ban, so that the next one is judged with it. */
int guard_check_ban(struct guard *guard, const struct policy *policy, struct prefix ban,
                    struct error *err);
int guard_check_live_rule(const struct guard *guard, const struct policy *policy,
                          const struct live_rule *rule, struct error *err);
