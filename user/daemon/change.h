/* Taking the parts from one policy to the next. */
#pragma once

#include "daemon/part.h"

/* Reads the policy at `path` and puts it in force without stalling the loop, then releases `call`,
 * if there is one. Changes take turns; one that fails changes nothing. */
void change_begin(struct daemon *daemon, const char *path, struct call *call);

/* The same for the first policy, before the loop runs. */
int change_first(struct daemon *daemon, const char *path, struct error *err);
