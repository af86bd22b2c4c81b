/* The daemon, as its command sees it. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

/* Where one instance keeps what it has. */
struct paths {
    char *socket, *pin_dir, *state_dir;
};

/* What protects an operator from a new policy. */
struct safeguards {
    nanos revert_after;         /* or 0 */
    const char *ssh_connection; /* not to be cut off, as SSH_CONNECTION gives it; or NULL */
};

struct daemon_options {
    const char *policy_path;
    const struct paths *paths;
    struct safeguards safeguards;
};

/* Returns when a signal ends it. */
int daemon_run(const struct daemon_options *options, struct error *err);
