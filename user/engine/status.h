/* What `status` says of the request depth. */
#pragma once

#include "base/json.h"
#include "engine/state.h"

/* Adds `requests`, `decisions`, `customers`, `bans` and `store` to the object. */
void engine_status(const struct engine *engine, json_t *status);
