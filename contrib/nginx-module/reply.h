/* Reads the daemon's replies. Nothing here depends on nginx, so that it can be fuzzed alone. */
#pragma once

#include <sys/types.h>

#include "base/text.h"

#pragma GCC visibility push(hidden)

/* Many times the longest ticket and the most headers. */
enum { MAX_REPLY = 128 << 10 };

enum reply_kind {
    REPLY_DONE, /* to AUTH or RW.SETTLE */
    REPLY_ERROR,
    REPLY_DECISION, /* to RW.PROXY */
};

/* Its texts point into the input. */
struct reply {
    enum reply_kind kind;
    struct text line; /* unless it is a decision */

    bool is_refused;
    size_t delay; /* in milliseconds */
    struct text rule, dry_run_rule, headers, body, ticket;
};

/* Reads the first reply. Returns its length, 0 if it is incomplete, or -1 if it is none of ours. */
ssize_t reply_parse(struct text input, struct reply *reply);

/* Takes the first line of a decision's `headers`. False if there is none. */
bool reply_next_header(struct text *headers, struct text *name, struct text *value);

#pragma GCC visibility pop
