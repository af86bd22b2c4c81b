/* A MaxMind DB file. */
#include "fuzz/rig.h"

/* libmaxminddb 1.7 loses 4 KiB when it refuses damaged metadata. */
const char *__lsan_default_suppressions(void)
{
    return "leak:libmaxminddb.so";
}

void fuzz(struct text input)
{
    AUTO_FREE char *path = rig_path("geo.mmdb");

    rig_write("geo.mmdb", input);
    for (enum geo_field field = 0; field < GEO_FIELDS; field++) {
        CLEANUP(geo_table_clear) struct geo_table table = {0};

        if (!SUCCEEDS(geo_table_load(path, field, &table, &err)))
            continue;
        for (size_t i = 0; i < table.count; i++) {
            REQUIRE(table.ranges[i].first <= geo_range_last(&table, i));
            REQUIRE(geo_table_find(&table, table.ranges[i].first) == table.ranges[i].value);
            REQUIRE(geo_table_find(&table, geo_range_last(&table, i)) == table.ranges[i].value);
        }
    }
}
