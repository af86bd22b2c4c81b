/* The `geo` section, and the entries {country: ...} and {asn: ...} of address lists. */
#pragma once

#include "policy/addresses/address_set.h"
#include "policy/addresses/geo_table.h"
#include "policy/syntax/data_file.h"
#include "policy/syntax/node.h"

struct geo {
    struct geo_table tables[GEO_FIELDS]; /* empty without a file */
    json_t *absent; /* as its keys, what lists name and the files lack: "asn 64500"; or NULL */
};

int geo_read(const struct node *node, struct data_files *files, struct geo *geo, struct error *err);
void geo_clear(struct geo *geo);

/* One country or one ASN, as a policy writes it. */
int geo_read_value(const struct node *node, enum geo_field field, geo_value *value,
                   struct error *err);

bool geo_is_list_entry(const struct node *node);

/* Adds the ranges of such an entry, each of which counts as a line. */
int geo_add_to_list(struct geo *geo, const struct node *node, struct data_quota *quota,
                    struct address_set *set, struct error *err);
