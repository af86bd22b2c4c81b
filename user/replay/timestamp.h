/* Times as logs write them. strptime would take most of a line's time, and reads no fractions. */
#pragma once

#include "base/clock.h"
#include "base/text.h"

/*
 * 10/Oct/2026:13:55:36 +0200, 2026-10-10T13:55:36+02:00, or seconds since 1970; each with any
 * fraction of a second. Without a zone, a time is taken as UTC.
 */
bool timestamp_parse(struct text text, nanos *time);
