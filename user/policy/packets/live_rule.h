/* A packet rule that is given on the command line, for a time. It is written as in a policy. */
#pragma once

#include "live_state.h"
#include "policy/packets/packets.h"

/* In front of its name wherever it stands beside a policy's rules, whose names have no colon. */
#define LIVE_PREFIX "live:"

struct live_rule {
    char *text;
    struct address_lists lists;
    struct packet_policy packets; /* has the one rule, and its terms */
};

static inline const struct packet_rule *live_rule_of(const struct live_rule *live)
{
    return live->packets.rules;
}

/* `name` is for a rule that gives none. Refuses what only a policy's rule can do. */
int live_rule_parse(const char *text, const char *name, struct live_rule **rule, struct error *err);
void live_rule_free(struct live_rule *rule);
DEFINE_CLEANUP(struct live_rule *, live_rule_free)
#define AUTO_LIVE_RULE CLEANUP(live_rule_free_cleanup)

int live_duration_parse(const char *text, nanos *duration, struct error *err);

static inline const char *without_live_prefix(const char *name)
{
    return string_after(name, LIVE_PREFIX) ?: name;
}
