/* The daemon, as its command sees it. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

/* Where one instance keeps what it has. */
struct paths {
    char *socket, *pin_dir, *state_dir;
};

struct daemon_options {
    const char *policy_path;
    const struct paths *paths;
};

/* Returns when a signal ends it. */
int daemon_run(const struct daemon_options *options, struct error *err);
