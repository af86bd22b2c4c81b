/* Tells a service manager how the daemon is doing. Without one, these do nothing. */
#pragma once

#include "base/error.h"

/* The policy at `path` is in force. `refusal` is why the last change was not made, or NULL. */
void notify_running(const char *path, const struct error *refusal);
void notify_stopping(void);

/* Another daemon speaks for the service from now on. */
void notify_no_more(void);
