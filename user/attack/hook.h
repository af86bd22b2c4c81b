/* Runs the policy's hook, one at a time, on a thread of its own. A hook gets no capability and no
 * descriptor of the daemon's, and of its environment only PATH. */
#pragma once

#include "base/worker.h"
#include "policy/policy.h"

#define HOOK_TIMEOUT (30 * SECOND)

struct hooks;

/* `socket` is the control socket's path, for a hook that runs `rateweir`. */
struct hooks *hooks_new(struct event_base *base, const char *socket);
/* Gives those that have not ended one more second. */
void hooks_free(struct hooks *hooks);

/* Never waits. A failure goes to the log. */
void hooks_run(struct hooks *hooks, struct policy *policy, const json_t *input);
uint64_t hooks_failures(const struct hooks *hooks);
