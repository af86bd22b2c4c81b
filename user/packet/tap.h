/* Has the running filter copy the start of every packet of some kind, for `rateweir capture`. It
 * needs no daemon. A filter has one tap at a time, which lapses a second after its last renewal. */
#pragma once

#include "packet/maps.h"

#define TAP_RENEWAL (100 * MILLISECOND)

struct tap_choice {
    bool only_dropped; /* with those that a dry run would have dropped */
    uint32_t slot;     /* or ANY_SLOT */
};

/* Returns whether it wants more. */
typedef bool tap_handler(void *context, const struct sample *sample);

struct tap;

int tap_open(const struct filter_maps *maps, struct tap_choice choice, tap_handler *handler,
             void *context, struct tap **tap, struct error *err);
void tap_close(struct tap *tap);
DEFINE_CLEANUP(struct tap *, tap_close)

/* For a rule that has moved. */
void tap_choose_slot(struct tap *tap, uint32_t slot);

/* Safe in a signal handler, so that a reader which is held up misses packets and knows it. */
void tap_renew(struct tap *tap);

/* Hands over what has come, up to a ring's worth. Returns whether there was any. */
bool tap_drain(struct tap *tap);

/* No more comes after this, but what has come can still be drained. */
void tap_stop(struct tap *tap);

struct tap_losses {
    uint64_t missed; /* found the ring full */
    bool has_lapsed; /* for a time, in which the packets were not even counted */
};

struct tap_losses tap_losses(const struct tap *tap);
