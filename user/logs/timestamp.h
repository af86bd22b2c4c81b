/* Times as logs write them. strptime would take most of a line's time, and reads no fractions. */
#pragma once

#include "base/clock.h"
#include "base/text.h"

/*
 * 10/Oct/2026:13:55:36 +0200, 2026-10-10T13:55:36+02:00, 2026/10/10 13:55:36,
 * Sat, 10 Oct 2026 13:55:36 GMT, or Unix time in any unit from seconds to nanoseconds; each with
 * any fraction. A date without a zone is taken to be `zone` east of UTC.
 */
bool timestamp_parse(struct text text, nanos zone, nanos *time);
