/* An attack's report, as JSON: what is stored, listed and given to the hook. docs/attacks.md
 * describes its members. */
#pragma once

#include "attack/attack.h"
#include "base/json.h"

/* `boot_time` is the wall clock less the attack's. */
json_t *attack_report(const struct attack *attack, uint64_t id, bool is_running, nanos boot_time);

/* Ends a report that a daemon has left running. */
void report_interrupt(json_t *report);

double report_passed_percent(const json_t *report);
const char *sign_words(const char *name);

/* For people: "udp/53, tcp/80 SYN". Each returns a string to free. */
char *report_targets(const json_t *report);
/* "40,000 packets/s (34 Mbit/s)" */
char *report_peak(const json_t *report);
/* "9,000 of 400,000 packets (2.3%)" */
char *report_passed(const json_t *report);
