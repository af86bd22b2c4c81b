/* The bans that the dashboard lists. */
#pragma once

#include "base/json.h"

struct engine;

/*
 * Adds "latest_bans", the newest first, and "bans_searched" if it left older ones unread.
 *
 * An address or prefix as `search` finds the bans that cover it, and then those within it. Any
 * other text is a part of an owner's name.
 */
void ban_search(struct engine *engine, const char *search, json_t *report);
