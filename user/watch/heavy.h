/*
 * Heavy hitters: the heaviest few of any number of senders, over a sliding window, in fixed memory.
 *
 * It follows the Space-Saving rule: a newcomer to a full set replaces the lightest and inherits its
 * weight, so whoever is heavy gets in and stays. Only what was really seen is reported.
 */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"

enum {
    HEAVY_STEPS = 6, /* the window: the step under way and those before it */
    HEAVY_ROWS = 50, /* enough to fill a tall terminal */
};

/* A sample of packets or requests that met a rule. */
struct heavy_observation {
    uint64_t id; /* well mixed */
    struct words name;
    uint64_t weight; /* how many it stands for */
    uint64_t bytes;  /* of them all */
    const char *rule;
    const char *reason; /* a constant that says why it was refused, or NULL if it was not */
    bool dry_run;
    const char *tier; /* or NULL */
};

struct heavy;

struct heavy *heavy_new(nanos step, nanos now);
void heavy_free(struct heavy *heavy);

/* Returns when this sender was last refused before, or 0 if that is not remembered. */
nanos heavy_add(struct heavy *heavy, const struct heavy_observation *observation, nanos now);

/*
 * The `most` heaviest senders and, of the rest, the `most` most refused; heaviest first:
 *
 *     [{"name", "rule", "reason", "dry_run", "count", "refused", "rate", "refused_rate",
 *       "byte_rate", "share", perhaps "tier"}...]
 *
 * The rule is the last to have refused the sender in the window, or else the last that it met. What
 * a dry run would have refused is reported only for a sender that nothing really refused.
 */
json_t *heavy_json(struct heavy *heavy, size_t most, nanos now);

/* The same figures for all senders together, counting dry runs. */
json_t *heavy_total_json(struct heavy *heavy, nanos now);
