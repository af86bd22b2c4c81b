/*
 * `run --service`. systemd starts a service again only once its main process has ended, but the old
 * daemon must answer until the new one is ready. So the main process is a supervisor, with the
 * daemon as its child. It passes on signals and the exit status, and the daemon dies with it.
 *
 * SIGTERM from the service manager is the exception, since the unit sends that only for a restart.
 * The supervisor then asks the daemon to outlive it, and ends once the daemon has agreed.
 */
#pragma once

#include <signal.h>

#include "base/error.h"

/* The question, and the answer. */
enum { SIGNAL_OUTLIVE = SIGUSR1 };

/* Before any thread starts. Returns only in the daemon, with SIGNAL_OUTLIVE blocked. */
int supervisor_start(struct error *err);

/* The daemon's answer, from its first thread. */
void supervisor_dismiss(void);
