/*
 * What a replay finds, for packet rules and request limits alike: how much each rule refused, from
 * whom, and how fast its clients are. Its memory does not grow with the input.
 */
#pragma once

#include "base/json.h"
#include "replay/report_event.h"

struct report;

struct report *report_new(size_t rule_count);
void report_free(struct report *report);
DEFINE_CLEANUP(struct report *, report_free)

#define NO_RATES ((nanos)-1)

/*
 * Names a rule. Rates are measured over `window`, unless that is NO_RATES or 0. With 0, the rule is
 * also left out of the report unless it refuses something.
 */
void report_name_rule(struct report *report, size_t rule, const char *name, nanos window);

/* Starts to load what report_count will need for this client. */
void report_prefetch(const struct report *report, size_t rule, uint64_t client);
void report_count(struct report *report, size_t rule, const struct report_event *event);

/*
 * An array with, for each rule:
 *
 *     {"name", "matched", "refused", "refused_from": [{"client", "refused"}...],
 *      "clients", "estimated", "rates": {"window", "median", "p99", "peak", "peak_client"}}
 *
 * A client's rate is what it sent, refused or not, in its busiest window.
 */
json_t *report_json(const struct report *report);
