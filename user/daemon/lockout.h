/* Keeps an operator from cutting off the SSH connection that the command came through. */
#pragma once

#include "policy/policy.h"

/* `connection` is as SSH_CONNECTION gives it. Each fails if the change would drop its packets. */
int lockout_check(const struct policy *policy, const char *connection, struct error *err);
int lockout_check_ban(const struct policy *policy, struct prefix ban, const char *connection,
                      struct error *err);
