/* The maps that are kept from one policy to the next: buckets, counters, bans and the roster. */
#pragma once

#include "packet/kernel_map.h"
#include "packet/roster.h"

enum kept_map {
    KEPT_STATE,
    KEPT_TABLE,
    KEPT_COUNTERS,
    KEPT_BANS,
    KEPT_BAN_PAGES,
    KEPT_SAMPLES,
    KEPT_ROSTER,
    KEPT_MAPS
};

struct kept {
    struct kernel_map maps[KEPT_MAPS];
    bool adopted; /* they were pinned already */
};

static inline struct filter_state *kept_state(const struct kept *kept)
{
    return kept->maps[KEPT_STATE].memory;
}

static inline struct roster *kept_roster(const struct kept *kept)
{
    return kept->maps[KEPT_ROSTER].memory;
}

/* Opens the maps that are pinned in `directory` or, if there are none or it is NULL, makes new ones
 * without a table. `kept_close` follows either way. */
int kept_open(const char *directory, struct kept *kept, struct error *err);
void kept_close(struct kept *kept);

/* Pins what is not pinned yet, and the table, which may be a new one. */
int kept_pin(const struct kept *kept, const char *directory, struct error *err);
void kept_unpin(const char *directory);
