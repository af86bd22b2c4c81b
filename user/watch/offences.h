/* Who has been refused at one layer: the worst of the last hour, and the latest to go over a limit.
 * Each of the latter gets a line in the log, up to ten a minute. */
#pragma once

#include "watch/heavy.h"

struct offences;

/* `layer` is a constant: "packets" or "requests". */
struct offences *offences_new(const char *layer, nanos now);
void offences_free(struct offences *offences);

/* Notes a refusal. Only going over a limit is a violation; being listed or banned is no news. */
void offences_add(struct offences *offences, const struct heavy_observation *observation,
                  bool is_violation, nanos now);

/* Logs, once its minute is over, how many lines were left out. */
void offences_tick(struct offences *offences, nanos now);

/* Appends to the arrays "offenders", as heavy_json does, with dry runs in rows of their own after
 * the rest; and "violations", the latest first, with "name", "rule", "reason", "dry_run", "ago" and
 * perhaps "tier". Each row has its "depth". */
void offences_report(struct offences *offences, json_t *report, nanos now);
