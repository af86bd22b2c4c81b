/* Says how the fleet's store is doing. */
#pragma once

#include "base/json.h"
#include "store/redis/redis.h"

/* Logs what has changed. Call it several times a second. */
void health_log(struct redis_store *redis);

/* Adds to status's "store". */
void health_status(const struct redis_store *redis, json_t *store);
