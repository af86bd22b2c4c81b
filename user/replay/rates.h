/*
 * How fast a rule's clients are, each in its busiest window, in fixed memory.
 *
 * Every client is tracked until there are too many. From then on a uniform sample is, which gives
 * the median and the 99th percentile, and the peak comes from a cache that keeps the heaviest.
 */
#pragma once

#include "base/json.h"
#include "replay/report_event.h"

struct rates {
    nanos window;
    size_t max_clients;
    /* Open addressing, so that a client's place is known, and can be prefetched, without a load. */
    struct sampled *sample;
    size_t sample_count, sample_room;
    unsigned halvings; /* the sample holds one client in 2 to this power */
    struct window_count *unsampled;
    uint64_t peak, peak_client;
    struct words peak_name;
};

/* `max_clients` is a power of two. */
void rates_init(struct rates *rates, nanos window, size_t max_clients);
void rates_clear(struct rates *rates);

/* Starts to load what rates_count will need for this client. */
void rates_prefetch(const struct rates *rates, uint64_t client);
void rates_count(struct rates *rates, const struct report_event *event);

/* Adds "clients", "estimated" and "rates" to a rule's object. */
void rates_describe(const struct rates *rates, json_t *rule);
