/*
 * One field of a MaxMind DB file, for every address. The file is read once, into sorted ranges:
 * a look-up is then several times faster, and nothing that happens to the file later matters.
 */
#pragma once

#include "base/address.h"
#include "base/memory.h"

enum geo_field { GEO_COUNTRY, GEO_ASN, GEO_FIELDS };

extern const char *const geo_field_names[GEO_FIELDS];

/* A country's two letters, or the number of an autonomous system. */
typedef uint32_t geo_value;

enum { GEO_UNKNOWN = 0, GEO_TEXT_SIZE = sizeof "4294967295" };

/* "de" or "DE"; "64500" or "AS64500". GEO_UNKNOWN for anything else. */
geo_value geo_value_parse(enum geo_field field, struct text text);
struct text geo_value_text(enum geo_field field, geo_value value, char buffer[GEO_TEXT_SIZE]);

/* It ends where the next begins. */
struct __attribute__((packed, aligned(4))) geo_range {
    ip_address first;
    geo_value value;
};

/* All zeros is none. */
struct geo_table {
    struct geo_range *ranges; /* from address 0 to the last */
    size_t count;
    size_t known;           /* how many of them have a value */
    uint64_t built;         /* the file's own date, in seconds since the epoch */
    uint32_t *block_starts; /* the first range that begins in each block or after it */
    unsigned block_bits;
};

/* Clear the table also after a failure. */
int geo_table_load(const char *path, enum geo_field field, struct geo_table *table,
                   struct error *err);
void geo_table_clear(struct geo_table *table);

geo_value geo_table_find(const struct geo_table *table, ip_address address);

static inline ip_address geo_range_last(const struct geo_table *table, size_t index)
{
    return index + 1 < table->count ? table->ranges[index + 1].first - 1 : ~(ip_address)0;
}
