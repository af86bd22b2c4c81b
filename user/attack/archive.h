/* The reports of the latest attacks, in the directory `attacks` of the state directory:
 *
 *     reports.json   {"version": 1, "attacks": [REPORT, ...]}, the oldest first
 *     ID.pcap        the first bytes of some of that attack's packets
 */
#pragma once

#include "attack/attack.h"
#include "base/json.h"

enum { ARCHIVE_VERSION = 1, MOST_ARCHIVED = 100 };

/* Gives an array, which is empty if there is no archive. Fails with -EPROTO for a later version,
 * and with -EBADMSG for damage. */
int archive_read(const char *state_dir, json_t **reports, struct error *err);
/* Renames a damaged file, so that a new one can be written. */
int archive_set_aside(const char *state_dir, struct error *err);

/* Also removes the captures of all other attacks. */
int archive_write(const char *state_dir, json_t *reports, struct error *err);
int archive_write_capture(const char *state_dir, uint64_t id, const struct attack *attack,
                          nanos boot_time, struct error *err);

/* A copy of the report with "pcap", its capture's path. */
json_t *archive_locate(const char *state_dir, json_t *report);
/* Such copies of all, the latest first. */
json_t *archive_list(const char *state_dir, const json_t *reports);
