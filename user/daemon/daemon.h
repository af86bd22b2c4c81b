/* Runs the daemon: its event loop, control socket and signals. */
#pragma once

#include "base/error.h"
#include "daemon/options.h"

/* Returns when a signal ends it. */
int daemon_run(const char *policy_path, const struct paths *paths, struct safeguards safeguards,
               struct run_options options, struct error *err);
