/* Runs the admin API's commands through the handlers that the control socket has. */
#pragma once

#include "daemon/part.h"

/* From now on, calls to `listen.api` go to this daemon. */
void api_calls_start(struct daemon *daemon);
