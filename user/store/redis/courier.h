/*
 * Takes orders to Redis, where they run in sequence. With nothing on its way, an order leaves in
 * this turn of the event loop; otherwise orders gather, and leave as one call when the last
 * returns. In a crowd they wait a moment longer, since a call costs Redis as much as dozens of
 * orders in it.
 */
#pragma once

#include "store/redis/batch.h"

struct lane {
    struct batch *gathering; /* or NULL */
    size_t calls_out;
    size_t overdue; /* orders that are out, though their requests could wait no longer */
    size_t crowd;   /* how many requests the next call waits for, until `muster` ends */
    uint16_t slot;
};

struct courier {
    struct servers *servers;
    /* Gets each order back, from the event loop, in its final state. */
    void (*returned)(struct courier *courier, struct order *order);
    struct lane lanes[LANE_COUNT]; /* without a Cluster, the first carries everything */
    STAILQ_HEAD(, batch) ready;
    struct event *departure, *linger, *muster;
    nanos redis_lead; /* Redis's clock less this machine's, at the last answer */
    uint64_t calls, failed_calls;
};

void courier_init(struct courier *courier, struct servers *servers,
                  void (*returned)(struct courier *courier, struct order *order));

/* Gives back what has not left. Close the servers first, to get back what has. */
void courier_clear(struct courier *courier);

void courier_send(struct courier *courier, struct order *order);

/* Of an order that is out: until it is back, Redis is too far behind to be given more. */
void courier_note_overdue(struct order *order);

/* Notes a problem with each server that is so far behind. */
void courier_report_overdue(const struct courier *courier);

/* Whether an order for this id has a chance. */
bool courier_reaches(const struct courier *courier, uint64_t id);
