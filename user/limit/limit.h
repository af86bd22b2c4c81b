/*
 * The algorithms, behind one interface. No I/O, and time is a parameter.
 *
 * Times are whole microseconds, held in nanoseconds, and never go back. Waits are rounded up to a
 * whole microsecond; all other arithmetic is exact.
 */
#pragma once

#include "limit/algorithm.h"

extern const struct algorithm_functions *const algorithms[ALGORITHM_COUNT];

/* Lets time pass. The functions that take `now` expect usage that was advanced to it. */
void usage_advance(struct usage *usage, const struct allowance *allowance, struct moment moment);

/* usage_advance and then usage_used. Adds the change in usage_heap_bytes to `*heap_total`. */
static inline uint64_t usage_update(struct usage *usage, const struct allowance *allowance,
                                    struct moment moment, size_t *heap_total)
{
    return algorithms[allowance->algorithm]->update(usage, allowance, moment, heap_total);
}

/* The same for usage_add and then usage_whole_at. */
static inline nanos usage_charge(struct usage *usage, const struct allowance *allowance, nanos now,
                                 uint64_t cost, size_t *heap_total)
{
    return algorithms[allowance->algorithm]->charge(usage, allowance, now, cost, heap_total);
}

/*
 * What advanced usage that was counted under `from` comes to under `to`, in memory of its own. Not
 * for a log that carries as it is.
 */
struct usage usage_carried(const struct usage *usage, const struct allowance *from,
                           const struct allowance *to, struct moment moment);

/* Whether usage_carried would change nothing, now or later. */
bool usage_carries_as_is(const struct usage *usage, const struct allowance *from,
                         const struct allowance *to, nanos now);

/* Units in use, rounded up. Can exceed the capacity after a carry. */
uint64_t usage_used(const struct usage *usage, const struct allowance *allowance, nanos now);

/* How long until `cost` fits, given that it does not now; NEVER if it exceeds the capacity. */
nanos usage_wait(const struct usage *usage, const struct allowance *allowance, nanos now,
                 uint64_t cost);

/* When the oldest unit in use was charged, or the 2nd, and so on, as far as the algorithm knows. */
nanos usage_time_of(const struct usage *usage, const struct allowance *allowance, nanos now,
                    uint64_t unit);

void usage_add(struct usage *usage, const struct allowance *allowance, nanos now, uint64_t cost);

/* usage_add for a cost that need not fit. */
void usage_overdraw(struct usage *usage, const struct allowance *allowance, nanos now,
                    uint64_t cost);

/*
 * Takes back what is still in use of a charge above 0 that was made at `at`, or with NEVER of the
 * latest charges. For a bucket, `at` is when the charge began to drain.
 */
void usage_refund(struct usage *usage, const struct allowance *allowance, struct moment moment,
                  nanos at, uint64_t cost);

/* When nothing is in use any more; possibly in the past. Needs no advance. */
nanos usage_whole_at(const struct usage *usage, const struct allowance *allowance);

/* Whether usage read from a file is within what the arithmetic can take. */
bool usage_is_possible(const struct usage *usage, const struct allowance *allowance, nanos now);

/* Memory held outside the struct, counting the allocator's own. */
size_t usage_heap_bytes(const struct usage *usage, const struct allowance *allowance);

/* A copy in memory of its own. Not for a log of several entries. */
struct usage usage_copy(const struct usage *usage, const struct allowance *allowance);

/* Frees that memory and forgets everything. */
void usage_clear(struct usage *usage, const struct allowance *allowance);

/* The period, or the true length of the current day or month. */
nanos allowance_window(const struct allowance *allowance, struct moment moment);
