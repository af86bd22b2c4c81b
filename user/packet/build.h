/* One policy on its way into the kernel: compile, load a program for each interface, swap them in,
 * finish. Until the swap, nothing that the running program uses has changed. */
#pragma once

#include "packet/classifier.h"
#include "packet/kept.h"

struct build {
    const struct policy *policy;
    struct kept *kept;
    struct classifier classifier;
    struct kernel_map flats[POLICY_FLATS];
    struct kernel_map old_table; /* if `kept` now has one of another size */
    struct roster roster;
    struct filter_config config; /* without the classifier's part */
};

int build_new(const struct policy *policy, struct kept *kept, struct build **build,
              struct error *err);
void build_free(struct build *build);
DEFINE_CLEANUP(struct build *, build_free)

struct program_options {
    const char *interface; /* NULL: every rule applies */
    uint32_t features;     /* those that the policy does not decide */
    int fallback;          /* the map that holds the program to fall back on, or -1 */
};

/* Returns the program's descriptor. */
int build_load(const struct build *build, struct program_options options, struct error *err);

/* Just before the first swap, and after the last. */
void build_begin_swap(const struct build *build, nanos now);
void build_finish(const struct build *build, nanos now);
