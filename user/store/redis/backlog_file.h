/*
 * Keeps what Redis has yet to hear while the daemon is stopped: the backlog's usage in the file
 * `backlog`, and unsent settlements with the tickets' keys in `tickets`. Each is removed as it is
 * read, so nothing is added twice. After a crash there are none, and Redis is raised to the cache
 * instead.
 */
#pragma once

#include "store/redis/settlements.h"

/* `seed` is the store's. Logs what it cannot do. */
void backlog_files_write(const char *directory, const unsigned char *seed,
                         const struct settlements *settlements);

/* Takes nothing from files that were written for another fleet's keys. */
void backlog_files_read(const char *directory, const unsigned char *seed,
                        struct settlements *settlements);
