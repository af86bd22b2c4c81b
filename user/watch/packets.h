/* Turns a filter's samples into the heaviest sources, networks and ports, and the offenders. */
#pragma once

#include "base/json.h"
#include "packet/filter.h"

struct attack_watch;
struct packet_watch;

enum watch_purpose {
    WATCH_LIMITS,
    WATCH_TRAFFIC, /* of a filter that only observes: it has no rules or refusals to tell of */
};

/* Its times are on the monotonic clock. */
struct packet_watch *packet_watch_new(enum watch_purpose purpose, nanos now);
/* The samples then go there too. */
void packet_watch_feed(struct packet_watch *watch, struct attack_watch *attacks);
void packet_watch_free(struct packet_watch *watch);

/* Goes over to another filter, or to none. The last one must still be there. */
int packet_watch_follow(struct packet_watch *watch, const struct filter *filter, nanos now,
                        struct error *err);

/* Call it every SAMPLE_INTERVAL. */
void packet_watch_read(struct packet_watch *watch, nanos now);

/* With a filter, adds "total", "sources", "networks", "ports" and what `packet_defence_json` does.
 * Appends to "offenders" and "violations". */
void packet_watch_report(struct packet_watch *watch, size_t most, json_t *report, nanos now);
