/* The Lua that runs in Redis, built into the program. */
#pragma once

#include "base/text.h"

/* The latest time that a script may give, in microseconds: the year 2191 leaves room for sums. */
#define REDIS_LATEST_TIME 7000000000000000

enum script {
    SCRIPT_USAGE,
    /* The same, for keys of several slots on one node of a Cluster. Only the first is declared. */
    SCRIPT_CROSS_SLOT,
    SCRIPT_CONTROL,
    SCRIPT_METER,
    SCRIPT_PROBE,
    SCRIPT_COUNT,
};

const char *script_text(enum script script);

/* The SHA-1 by which EVALSHA knows a script. */
struct words script_digest(const char *text);
