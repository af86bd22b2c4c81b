/* What a replay's report counts. */
#pragma once

#include "base/clock.h"
#include "base/text.h"

/* One packet or request meets one rule. */
struct report_event {
    uint64_t client; /* a well-mixed hash */
    nanos time;      /* never before the last event's */
    uint64_t amount; /* what counts toward the client's rate: 1, a cost or a length */
    bool refused;
    /* Names the client. It is seldom called. */
    struct words (*name)(const void *context);
    const void *context;
};
