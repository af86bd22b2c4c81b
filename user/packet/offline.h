/* The real program on private maps, attached to nothing and fed one frame at a time. */
#pragma once

#include "packet/kept.h"
#include "policy/policy.h"

struct offline {
    struct kept kept;
    uint32_t features;
    int program;
    struct filter_rule rules[RULE_FRAGMENTS + 1];
};

/* With FEATURE_GIVEN_TIME among `features`, frames come at the times that the caller gives. */
int offline_new(uint32_t features, struct offline **offline, struct error *err);
void offline_free(struct offline *offline);
DEFINE_CLEANUP(struct offline *, offline_free)

/* Loads a policy, or reloads one at the time `now`. */
int offline_load(struct offline *offline, const struct policy *policy, const char *interface,
                 nanos now, struct error *err);

/* `now` must be positive, and never go back. */
int offline_run(struct offline *offline, const void *frame, size_t length, nanos now,
                struct sample *verdict, struct error *err);
