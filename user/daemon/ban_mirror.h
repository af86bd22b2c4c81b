/* Keeps the kernel's bans equal to the engine's. */
#pragma once

#include <event2/event.h>

#include "engine/engine.h"
#include "packet/maps.h"

struct ban_mirror;

/* Copies every ban into `maps`, removes any other from it, and follows changes from then on.
 * Unless it is to be done `at_once`, the copying takes turns with the rest of the loop's work. */
struct ban_mirror *ban_mirror_new(struct event_base *base, struct engine *engine,
                                  const struct filter_maps *maps, bool at_once);
/* `maps` is another view of the same maps. */
void ban_mirror_move(struct ban_mirror *mirror, const struct filter_maps *maps);
void ban_mirror_free(struct ban_mirror *mirror);
