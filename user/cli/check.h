/* What `check` says of a policy. */
#pragma once

#include "base/json.h"
#include "policy/policy.h"

/* Each appends {"name": ..., "does": "a sentence"} objects to `rules`. */
void check_describe_packets(const struct policy *policy, json_t *rules);
void check_describe_requests(const struct policy *policy, json_t *rules);

/* One such object. */
json_t *check_describe_packet_rule(const struct packet_rule *rule);

#define add_note(notes, ...) json_array_append_new((notes), json_printf(__VA_ARGS__))

/* Appends sentences about the policy as a whole. */
void check_note(const struct policy *policy, json_t *notes);
/* The part of that on whether `deny` shuts out the host's own network or proxies. */
void check_note_denied(const struct policy *policy, json_t *notes);
/* The part of that on what is exempt, and on values that look like another program's syntax. */
void check_note_matches(const struct request_policy *policy, json_t *notes);
/* The part of that on tokens, countries and ASNs. */
void check_note_identity(const struct policy *policy, json_t *notes);
