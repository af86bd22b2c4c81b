/* The long files that a policy names: address lists and customers. Each is measured before it is
 * parsed, so that one past a limit is refused at once. */
#pragma once

#include "base/input.h"

/* Of one file, or of several together. */
struct data_quota {
    const char *what; /* "a customer file" */
    uint64_t most_lines;
    uint64_t lines, bytes; /* used so far */
};

/* Opens a regular file of text, whose lines are all under MAX_LINE_BYTES. */
int data_file_open(const char *path, struct data_quota *quota, struct input **input,
                   struct error *err);

/* For a line that stands in the policy itself. */
int data_quota_take_line(struct data_quota *quota, struct error *err);
