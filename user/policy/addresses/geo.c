#include "policy/addresses/geo.h"

#include "base/hash.h"
#include "base/memory_limit.h"

static int read_fields(const struct node *node, const struct node *fields[GEO_FIELDS],
                       struct error *err)
{
    return node_fields(node, err, {geo_field_names[GEO_COUNTRY], &fields[GEO_COUNTRY]},
                       {geo_field_names[GEO_ASN], &fields[GEO_ASN]});
}

int geo_read(const struct node *node, struct data_files *files, struct geo *geo, struct error *err)
{
    const struct node *names[GEO_FIELDS];

    TRY(read_fields(node, names, err));
    for (enum geo_field field = 0; field < GEO_FIELDS; field++) {
        AUTO_FREE char *path = NULL;

        TRY(node_path(names[field], &path, err));
        if (path)
            TRY(node_locate(names[field],
                            geo_table_load(data_files_add(files, names[field]->text, path)->path,
                                           field, &geo->tables[field], err),
                            err));
    }
    return 0;
}

void geo_clear(struct geo *geo)
{
    for (enum geo_field field = 0; field < GEO_FIELDS; field++)
        geo_table_clear(&geo->tables[field]);
    json_decref(geo->absent);
}

int geo_read_value(const struct node *node, enum geo_field field, geo_value *value,
                   struct error *err)
{
    const char *text = "";

    TRY(node_text(node, &text, err));
    *value = geo_value_parse(field, text_trim(text_of(text)));
    if (field == GEO_COUNTRY && *value == geo_value_parse(field, TEXT("UK")))
        return node_fail(node, err, "the code of the United Kingdom is GB");
    if (*value != GEO_UNKNOWN)
        return 0;
    return node_fail(node, err, "expected %s",
                     field == GEO_COUNTRY ? "a country's two letters, such as DE"
                                          : "the number of an autonomous system, such as 64500");
}

bool geo_is_list_entry(const struct node *node)
{
    for (enum geo_field field = 0; field < GEO_FIELDS; field++)
        if (node->kind == NODE_MAP && node->count > 0 &&
            keyword_equal(node->keys[0]->text, geo_field_names[field]))
            return true;
    return false;
}

struct wanted {
    struct map_item item; /* its tag is the value */
    bool is_found;
};

/* An update may drop an ASN, which must not stop the reload. */
static void note_absent(struct geo *geo, enum geo_field field, const struct map *values)
{
    char buffer[GEO_TEXT_SIZE];

    MAP_FOREACH (const struct wanted *, wanted, values) {
        struct text text = geo_value_text(field, wanted->item.tag, buffer);

        if (wanted->is_found)
            continue;
        geo->absent = geo->absent ?: json_object();
        json_set_flag(geo->absent,
                      words_printf("%s %.*s", geo_field_names[field], TEXT_ARGS(text)).text, true);
    }
}

static int add_ranges(const struct geo_table *table, struct map *values, struct data_quota *quota,
                      struct address_set *set, struct error *err)
{
    TRY(memory_check_available((2 * table->known + set->count) * sizeof *set->ranges, err));
    for (size_t i = 0; i < table->count; i++) {
        struct wanted *wanted = map_find(values, hash_join(0, table->ranges[i].value));
        ip_address first = table->ranges[i].first, last = geo_range_last(table, i);

        if (!wanted)
            continue;
        wanted->is_found = true;
        TRY(data_quota_take_line(quota, err));
        /* One range of the table can run on from IPv4 into IPv6. */
        if (first <= IPV4_LAST && last > IPV4_LAST)
            address_set_add(set, EXCHANGE(first, IPV4_LAST + 1), IPV4_LAST);
        address_set_add(set, first, last);
    }
    return 0;
}

int geo_add_to_list(struct geo *geo, const struct node *node, struct data_quota *quota,
                    struct address_set *set, struct error *err)
{
    CLEANUP(map_clear) struct map values = MAP_OF(struct wanted);
    const struct node *fields[GEO_FIELDS];

    TRY(read_fields(node, fields, err));
    if (node->count > 1)
        return node_fail(node, err, "give country and asn an entry each");

    enum geo_field field = fields[GEO_COUNTRY] ? GEO_COUNTRY : GEO_ASN;
    if (geo->tables[field].count == 0)
        return node_fail(node, err, "this needs a database: add \"geo: {%s: FILE.mmdb}\"",
                         geo_field_names[field]);
    if (node_length(fields[field]) == 0)
        return node_fail(fields[field], err, "a value is missing here");
    for (size_t i = 0; i < node_length(fields[field]); i++) {
        geo_value value;

        TRY(geo_read_value(node_item(fields[field], i), field, &value, err));
        ((struct wanted *)map_obtain(&values, hash_join(0, value)))->item.tag = value;
    }
    TRY(node_locate(node, add_ranges(&geo->tables[field], &values, quota, set, err), err));
    note_absent(geo, field, &values);
    return 0;
}
