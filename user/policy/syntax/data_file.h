/* The long files that a policy names: address lists and customers. Each is measured before it is
 * parsed, so that one past a limit is refused at once. */
#pragma once

#include <sys/stat.h>

#include "base/input.h"
#include "base/json.h"
#include "base/map.h"

/* One that a policy was read with. */
struct data_file {
    struct map_item item;
    char *key;         /* the same in another policy that names it alike; confirmed.json has it */
    char *path;        /* that was read */
    struct stat stamp; /* from just before that */
    size_t entries;
    bool holds_customers;
    bool holds_secrets; /* keys that sign tokens, so it is never copied */

    /* Of a list. */
    bool is_blank;           /* it has not even a comment */
    double wide_share;       /* of all addresses, in entries that are wider than any one network */
    bool has_wide_host_bits; /* as 198.51.100.0/2 has */
    struct words last_wide;
};

struct data_files {
    struct map map;
    const json_t *copies; /* while they are being read: by key, paths to read instead; or NULL */
};

/* Notes a file that is about to be read. `name` is as the policy writes it, or NULL for the
 * customer file. The result is valid until the next call. */
struct data_file *data_files_add(struct data_files *files, const char *name, const char *path);
void data_files_clear(struct data_files *files);

/* Fails if the file has been written to or replaced since it was noted. */
int data_file_check_unchanged(const struct data_file *file, struct error *err);

/* Of one file, or of several together. */
struct data_quota {
    const char *what; /* "a customer file" */
    uint64_t max_lines;
    bool takes_json;       /* whose lines may be longer than MAX_LINE_BYTES */
    uint64_t lines, bytes; /* used so far */
};

/* Opens a regular file of text, which may be gzipped, and measures the text against the quota. */
int data_file_open(const char *path, struct data_quota *quota, struct input **input,
                   struct error *err);

/* For a line that stands in the policy itself. */
int data_quota_take_line(struct data_quota *quota, struct error *err);
