/* Reads a file of addresses as its maker wrote it: a plain list, a table, another tool's
 * configuration, JSON or JSON Lines. Whatever could be meant in two ways is refused. */
#pragma once

#include "base/input.h"
#include "policy/addresses/feed_entry.h"

/* `input` is a regular file. Errors name it, and the line. */
int feed_read(struct feed *feed, struct input *input, struct error *err);
