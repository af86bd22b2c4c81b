/* What the command line tells a daemon, at its start or for a reload. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

/* Where one instance keeps what it has. */
struct paths {
    char *socket, *pin_dir, *state_dir;
};

struct run_options {
    bool watches;       /* reloads when the policy or its files change */
    bool takes_over;    /* from the daemon at the control socket, if there is one */
    bool is_supervised; /* see daemon/supervisor.h */
};

/* What protects an operator from a new policy. */
struct safeguards {
    nanos revert_after; /* or 0 */
    char *ssh;          /* not all to be cut off: connections as in SSH_CONNECTION, one a line */
    bool unattended;    /* nobody has decided on this change, so it confirms no trial */
    bool force;         /* take lists and customers that look damaged */
    char *(*find_logins)(void); /* if set, gives `ssh` for each SIGHUP */
};
