/* Feeds in JSON or JSON Lines. Every string that is an address is an entry, however deep it lies,
 * unless its object has another of the same family. */
#pragma once

#include "base/input.h"
#include "policy/addresses/feed_entry.h"

int feed_read_json(struct feed *feed, struct input *input, struct error *err);
