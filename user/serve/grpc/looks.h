/*
 * Counts the allowed looks whose report has yet to come, by an id of their descriptor. The table is
 * fixed. A look that it has lost leaves one report to be decided as a check, and so does one that
 * another daemon answered; but that daemon then has one to spare, so a fleet evens out.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

/* Longer than nearly any stream. */
#define LOOK_LIFE HOUR
/* 3 MiB, of which only what is used takes memory. */
enum { LOOK_ROWS = 16384, LOOKS_IN_ROW = 8 };

/* A zeroed one is empty. */
struct looks {
    struct look {
        uint64_t id, count;
        nanos until;
    } rows[LOOK_ROWS][LOOKS_IN_ROW];
};

void looks_add(struct looks *looks, uint64_t id, nanos now);
/* Whether there was one. */
bool looks_take(struct looks *looks, uint64_t id, nanos now);
