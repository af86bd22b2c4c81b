/* The options of commands that could lock their caller out. They come first among its options. */
#pragma once

#include "cli/command.h"

enum { OPTION_REVERT_AFTER, OPTION_FORCE, SAFEGUARD_OPTION_COUNT };

#define SAFEGUARD_OPTIONS                                                                          \
    [OPTION_REVERT_AFTER] = {"revert-after", "DURATION",                                           \
                             "undo it unless `rateweir confirm` comes"},                           \
    [OPTION_FORCE] = {"force", NULL, "go ahead even if it cuts off your SSH connection"}

int safeguards_read(const struct invocation *invocation, struct safeguards *safeguards,
                    struct error *err);

/* Adds them to a request for the daemon, which may be NULL. */
int safeguards_add(const struct invocation *invocation, json_t *request, struct error *err);

/* Says what `confirm` is waiting for, if anything. */
void safeguards_print(const json_t *result);
