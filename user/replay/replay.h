/* What a policy would have done to recorded traffic, in the recording's own time. */
#pragma once

#include "base/input.h"
#include "base/json.h"
#include "policy/policy.h"
#include "replay/file_clock.h"

/* Opens a file, or standard input for "-". Decompresses gzip, and refuses other encodings. */
int recording_open(const char *path, struct input **input, struct error *err);

/* What to print on standard output for each record. */
enum replay_each {
    EACH_NOTHING,
    EACH_TEXT,
    EACH_JSON,
};

/*
 * Replays the lines of access logs and JSON Lines traces. The result has:
 *
 *     "unit": "requests", "total", "allowed", "refused", "would_refuse" (by a dry run)
 *     "seconds", "late", "clock_steps"   see replay_describe_time
 *     "unreadable", "first_unreadable": {"line", "cause", "text"}
 *     "named"                            how many had a host name for the client
 *     "lacking"                          the attributes that the policy uses and no line has
 *     "rules"                            see replay/report.h
 *
 * Fails if there are lines and none, or none of the first many, can be read, or if they
 * hold nothing that the policy uses.
 */
int replay_requests(struct policy *policy, struct input *input, enum replay_each each,
                    json_t **result, struct error *err);

/*
 * Replays a capture through the XDP program. The result is alike, with the unit "packets", and has
 * "mtu", the counts of replay/capture.h and, if the file is damaged, "stopped": {"packet", "cause",
 * "at_end"}.
 */
int replay_packets(const struct policy *policy, struct input *input, size_t mtu,
                   enum replay_each each, json_t **result, struct error *err);

/* Adds how long the recording was, how many records were out of order, and the clock's steps. */
static inline void replay_describe_time(const struct file_clock *clock, json_t *result)
{
    json_set_seconds(result, "seconds", clock->moment.now - clock->first);
    json_set_count(result, "late", clock->late_records);
    json_set_count(result, "clock_steps", clock->steps);
}
