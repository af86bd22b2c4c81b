/*
 * Finds out who owns the keys: the one server that takes writes, the master that Sentinels name, or
 * a Cluster's masters. It asks again whenever the servers are stale or some are down.
 */
#pragma once

#include "store/redis/servers.h"

struct scout;

/* The servers must outlive it. */
struct scout *scout_open(struct servers *servers);
void scout_close(struct scout *scout);
