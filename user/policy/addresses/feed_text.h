/* Feeds of lines. A line is split into words, and its entry is the word that is an address: the
 * first or second word, a column by itself, or any word of another tool's command. */
#pragma once

#include "base/input.h"
#include "policy/addresses/feed_entry.h"

int feed_read_text(struct feed *feed, struct input *input, struct error *err);
