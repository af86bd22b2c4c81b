/* Keeps an operator from cutting off the SSH connection that the command came through. */
#pragma once

#include "engine/engine.h"
#include "policy/policy.h"

/* `connection` is as SSH_CONNECTION gives it. A ban on its client does no harm only for as long as
 * the policy allows the client, or is a dry run. */
bool lockout_is_banned(struct engine *engine, const char *connection);

/* Each fails if the change would drop the connection's packets. */
int lockout_check(const struct policy *policy, const char *connection, bool banned,
                  struct error *err);
int lockout_check_ban(const struct policy *policy, struct prefix ban, const char *connection,
                      struct error *err);
