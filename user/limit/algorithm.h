/*
 * The state that an algorithm keeps for a key, and the functions that its file provides. A new one
 * also needs a row in ALGORITHM_TABLE.
 */
#pragma once

#include <stddef.h>

#include "base/compiler.h"
#include "base/text.h"
#include "policy/requests/allowance.h"

/* Usage is timed on a clock that never steps back; windows are aligned on the wall clock. */
struct moment {
    nanos now;
    nanos skew; /* now minus the wall clock: 0 unless that has stepped back */
};

/* What one key has used. All zeros is a key that has used nothing, under any algorithm. */
struct usage {
    nanos time; /* each algorithm's file says what the fields mean to it */
    uint64_t amount;
    union {
        uint64_t extra;
        struct log *log;
        struct window *window;
        void *heap; /* either of those */
    };
};

typedef unsigned __int128 uint128;

/* Carried usage can exceed any capacity, and a counter holds two windows' worth. */
#define MOST_UNITS_IN_USE (1024 * ALLOWANCE_MAX_COUNT)

/* Each has the meaning of the usage_ function of the same name. */
struct algorithm_functions {
    void (*advance)(struct usage *, const struct allowance *, struct moment);
    uint64_t (*used)(const struct usage *, const struct allowance *, nanos now);
    /* When, not how long until, at most `room` is in use, given that more is now. */
    nanos (*falls_to)(const struct usage *, const struct allowance *, uint64_t room);
    nanos (*time_of)(const struct usage *, const struct allowance *, nanos now, uint64_t unit);
    void (*add)(struct usage *, const struct allowance *, nanos now, uint64_t cost);
    void (*refund)(struct usage *, const struct allowance *, struct moment, nanos at,
                   uint64_t cost);
    nanos (*whole_at)(const struct usage *, const struct allowance *);
    size_t (*heap_bytes)(const struct usage *);
    uint64_t (*update)(struct usage *, const struct allowance *, struct moment, size_t *heap_total);
    nanos (*charge)(struct usage *, const struct allowance *, nanos now, uint64_t cost,
                    size_t *heap_total);
};

/* Makes the table from a file's static functions. `update` and `charge` are what a decision calls,
 * so the others are inlined into them. */
#define DEFINE_ALGORITHM(name, heap_bytes)                                                         \
    __attribute__((flatten)) static uint64_t update_##name(                                        \
        struct usage *usage, const struct allowance *allowance, struct moment moment,              \
        size_t *heap_total)                                                                        \
    {                                                                                              \
        size_t before = heap_bytes(usage);                                                         \
        advance(usage, allowance, moment);                                                         \
        *heap_total += heap_bytes(usage) - before;                                                 \
        return used(usage, allowance, moment.now);                                                 \
    }                                                                                              \
    __attribute__((flatten)) static nanos charge_##name(                                           \
        struct usage *usage, const struct allowance *allowance, nanos now, uint64_t cost,          \
        size_t *heap_total)                                                                        \
    {                                                                                              \
        size_t before = heap_bytes(usage);                                                         \
        add(usage, allowance, now, cost);                                                          \
        *heap_total += heap_bytes(usage) - before;                                                 \
        return whole_at(usage, allowance);                                                         \
    }                                                                                              \
    const struct algorithm_functions name = {advance,       used,         falls_to, time_of,       \
                                             add,           refund,       whole_at, heap_bytes,    \
                                             update_##name, charge_##name}

static inline size_t no_heap(const struct usage *usage)
{
    return 0;
}

#define DECLARE_FUNCTIONS(constant, name, functions)                                               \
    extern const struct algorithm_functions functions;
ALGORITHM_TABLE(DECLARE_FUNCTIONS)

/* Drops what a bucket holds beyond its burst. */
void bucket_spill(struct usage *usage, const struct allowance *allowance);

/* Turns what a bucket holds beyond its burst into time that must pass before it drains further. */
void bucket_defer(struct usage *usage, const struct allowance *allowance, nanos now);
/* Undoes that, for usage that was advanced to `now`. */
void bucket_rewind(struct usage *usage, const struct allowance *allowance, nanos now);

/* How long a bucket takes to drain so many units, which must be within its capacity. */
nanos allowance_drain_time(const struct allowance *allowance, uint64_t units);

/* What the allocator takes for a block: it adds a word, and rounds up to 16. */
static inline size_t allocated_bytes(size_t size)
{
    return (size + sizeof(size_t) + 15) & ~15UL;
}

/* The quotient must fit in 64 bits. */
static inline uint64_t divide_up(uint128 dividend, uint64_t divisor)
{
    dividend += divisor - 1;
    /* The usual case is one instruction; the wide one is a library call. */
    return dividend >> 64 ? (uint64_t)(dividend / divisor) : (uint64_t)dividend / divisor;
}

static inline nanos whole_microseconds_up(nanos time)
{
    return (time + MICROSECOND - 1) / MICROSECOND * MICROSECOND;
}

/* When the epoch-aligned window around this moment began. */
static inline nanos window_start(struct moment moment, nanos period)
{
    return moment.now - (moment.now - moment.skew) % period;
}
