/* The buckets, from user space, while the program may be running. */
#pragma once

#include "packet/kept.h"

/* Copies the entries into an empty table of another size; where they crowd, the worthiest stay. */
void buckets_move(const struct kernel_map *from, const struct kernel_map *to, nanos now);

/* Brings every bucket to the rules in `config`, and frees those of rules and limits that are gone.
 * The program does the same to each bucket that it touches, but can tell only the last two rates
 * apart. */
void buckets_settle(const struct kept *kept, const struct filter_config *config, nanos now);

/* What one gauge of a rule holds for an address. */
struct bucket_reading {
    bool known;    /* it has an entry, or is shared */
    uint64_t left; /* whole packets or bytes */
    nanos blocked_for;
};

struct bucket_reading bucket_read(const struct kept *kept, const struct filter_rule *rule,
                                  int gauge, ip_address address, nanos now);

/* Fills the bucket of a keyed gauge, and ends its block. Returns whether anything was used. */
bool bucket_forgive(const struct kept *kept, const struct filter_rule *rule, int gauge,
                    ip_address address, nanos now);

/* Entries in use, estimated from a sample if the table is large. */
uint64_t buckets_count(const struct kept *kept);

static inline size_t table_lines(const struct kernel_map *table)
{
    return table->size / sizeof(struct table_line);
}
