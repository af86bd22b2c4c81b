/* The new daemon's side of daemon/handover.h. */
#pragma once

#include "daemon/part.h"

/* Of the messages. A later release must go on taking over from this one. */
enum { HANDOVER_VERSION = 1 };

/* Before the first policy. If a daemon is running at the control socket, this sets
 * `daemon->takeover`, and `daemon->control` to that daemon's socket. */
int takeover_begin(struct daemon *daemon, struct error *err);

/* What the old daemon hashes keys with. It may have saved nothing yet. */
struct text takeover_seed(const struct takeover *takeover);

/* After the first commit. If the old daemon has died, this one goes on from what it saved. Fails
 * if that one may be going on itself. */
int takeover_finish(struct takeover *takeover, struct error *err);

/* Before `takeover_finish`, this tells the old daemon to go on: let go of everything first. */
void takeover_free(struct takeover *takeover);
