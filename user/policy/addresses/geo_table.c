#include "policy/addresses/geo_table.h"

#include <maxminddb.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/buffer.h"
#include "base/compression.h"
#include "base/hash.h"
#include "base/input.h"
#include "base/map.h"
#include "base/memory_limit.h"
#include "policy/syntax/quantity.h"

#define MAX_FILE_BYTES (UINT64_C(1) << 30)

enum {
    MAX_RANGES = 16000000,
    MAX_BLOCK_BITS = 18,
    /* Nodes may be shared, but a file in which they form a loop would be walked for ever. */
    MAX_VISITS_PER_NODE = 8,
};

const char *const geo_field_names[GEO_FIELDS] = {"country", "asn"};

/* Where MaxMind and DB-IP, and then IPinfo and others, put each field. The first found counts. */
static const char *const layouts[GEO_FIELDS][5][3] = {
    [GEO_COUNTRY] = {{"country", "iso_code"},
                     {"registered_country", "iso_code"},
                     {"country_code"},
                     {"country"}},
    [GEO_ASN] = {{"autonomous_system_number"}, {"traits", "autonomous_system_number"}, {"asn"}},
};

static geo_value parse_country(struct text text)
{
    geo_value value = 0;

    for (size_t i = 0; i < 2; i++) {
        char letter = text.length == 2 ? ascii_lower(text.data[i]) : '\0';

        if (letter < 'a' || letter > 'z')
            return GEO_UNKNOWN;
        value = value << 8 | (geo_value)(letter - 'a' + 'A');
    }
    return value;
}

static geo_value parse_asn(struct text text)
{
    uint64_t number = 0;

    for (size_t i = text.length > 2 && !strncasecmp(text.data, "AS", 2) ? 2 : 0; i < text.length;
         i++) {
        number = number * 10 + (uint64_t)(text.data[i] - '0');
        if (text.data[i] < '0' || text.data[i] > '9' || number > UINT32_MAX)
            return GEO_UNKNOWN;
    }
    return (geo_value)number;
}

geo_value geo_value_parse(enum geo_field field, struct text text)
{
    return field == GEO_COUNTRY ? parse_country(text) : parse_asn(text);
}

struct text geo_value_text(enum geo_field field, geo_value value, char buffer[GEO_TEXT_SIZE])
{
    if (field == GEO_ASN)
        return (struct text){buffer, (size_t)(format_integer(buffer, value) - buffer)};
    buffer[0] = (char)(value >> 8);
    buffer[1] = (char)value;
    return (struct text){buffer, 2};
}

/* Divides IPv4 and 2000::/3 into equal blocks, and never falls as the address rises. */
static inline size_t block_of(ip_address address, unsigned bits)
{
    const size_t each = (size_t)1 << bits;
    uint64_t high = (uint64_t)(address >> 64);

    if (address_is_ipv4(address))
        return 1 + ((uint32_t)address >> (32 - bits));
    if (high >> 61 == 1)
        return 2 + each + (high << 3 >> (64 - bits));
    return address < IPV4_FIRST ? 0 : high >> 61 == 0 ? 1 + each : 2 + 2 * each;
}

geo_value geo_table_find(const struct geo_table *table, ip_address address)
{
    const uint32_t *block = &table->block_starts[block_of(address, table->block_bits)];
    size_t low = block[0], high = block[1];

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (table->ranges[middle].first <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return table->ranges[low - 1].value;
}

static void index_blocks(struct geo_table *table)
{
    unsigned bits = MIN(64 - __builtin_clzll(table->count), MAX_BLOCK_BITS);
    size_t blocks = block_of(~(ip_address)0, bits) + 1, at = 0;

    table->block_bits = bits;
    table->block_starts = xcalloc(blocks + 1, sizeof *table->block_starts);
    for (size_t block = 0; block <= blocks; block++) {
        while (at < table->count && block_of(table->ranges[at].first, bits) < block)
            at++;
        table->block_starts[block] = (uint32_t)at;
    }
}

struct walk {
    MMDB_s database;
    enum geo_field field;
    struct geo_table *table;
    struct map records; /* by offset; each tag is the record's value */
    uint64_t visits_left;
    bool has_ipv4_node, is_in_ipv6;
    uint64_t ipv4_node;
};

/* Where a prefix of the tree leads. */
struct branch {
    uint8_t type;
    uint64_t node;
    MMDB_entry_s record;
};

static int fail_damaged(int status, struct error *err)
{
    return fail(err, -EINVAL, "the file is damaged (%s)", MMDB_strerror(status));
}

static geo_value value_of(enum geo_field field, const MMDB_entry_data_s *data)
{
    if (data->type == MMDB_DATA_TYPE_UTF8_STRING)
        return geo_value_parse(field, (struct text){data->utf8_string, data->data_size});
    if (field == GEO_ASN && data->type == MMDB_DATA_TYPE_UINT16)
        return data->uint16;
    if (field == GEO_ASN && data->type == MMDB_DATA_TYPE_UINT64 && data->uint64 <= UINT32_MAX)
        return (geo_value)data->uint64;
    if (field == GEO_ASN && data->type == MMDB_DATA_TYPE_INT32 && data->int32 > 0)
        return (geo_value)data->int32;
    return field == GEO_ASN && data->type == MMDB_DATA_TYPE_UINT32 ? data->uint32 : GEO_UNKNOWN;
}

static int read_record(struct walk *walk, MMDB_entry_s record, geo_value *value, struct error *err)
{
    uint64_t id = hash_join(0, record.offset);
    struct map_item *known = map_find(&walk->records, id);

    *value = known ? known->tag : GEO_UNKNOWN;
    if (known)
        return 0;
    for (size_t i = 0; layouts[walk->field][i][0] && *value == GEO_UNKNOWN; i++) {
        MMDB_entry_data_s data;
        int status = MMDB_aget_value(&record, &data, layouts[walk->field][i]);

        if (status != MMDB_SUCCESS && status != MMDB_LOOKUP_PATH_DOES_NOT_MATCH_DATA_ERROR)
            return fail_damaged(status, err);
        if (status == MMDB_SUCCESS && data.has_data)
            *value = value_of(walk->field, &data);
    }
    ((struct map_item *)map_add(&walk->records, id))->tag = *value;
    return 0;
}

static int add_range(struct geo_table *table, ip_address first, geo_value value, struct error *err)
{
    if (table->count > 0 && table->ranges[table->count - 1].value == value)
        return 0;
    if (table->count == MAX_RANGES)
        return fail(err, -EFBIG, "it has over %s ranges", count_words(MAX_RANGES).text);
    if (table->count >= 1 << 16 && powerof2(table->count))
        TRY(memory_check_available(2 * table->count * sizeof *table->ranges, err));
    *APPEND(table->ranges, table->count) = (struct geo_range){first, value};
    table->known += value != GEO_UNKNOWN;
    return 0;
}

static int read_node(struct walk *walk, uint64_t number, struct branch branches[2],
                     struct error *err)
{
    MMDB_search_node_s node;
    int status = walk->visits_left-- > 0 ? MMDB_read_node(&walk->database, (uint32_t)number, &node)
                                         : MMDB_CORRUPT_SEARCH_TREE_ERROR;

    if (status != MMDB_SUCCESS)
        return fail_damaged(status, err);
    branches[0] = (struct branch){node.left_record_type, node.left_record, node.left_record_entry};
    branches[1] =
        (struct branch){node.right_record_type, node.right_record, node.right_record_entry};
    return 0;
}

static int walk_branch(struct walk *walk, struct branch branch, struct prefix prefix,
                       struct error *err)
{
    geo_value value = GEO_UNKNOWN;
    struct branch halves[2];

    if (walk->is_in_ipv6 && prefix_last(prefix) <= IPV4_LAST)
        return 0;
    /* 6to4 and Teredo lead back to the IPv4 part, which would double every list. */
    if (walk->is_in_ipv6 && walk->has_ipv4_node && branch.node == walk->ipv4_node)
        branch.type = MMDB_RECORD_TYPE_EMPTY;
    if (branch.type == MMDB_RECORD_TYPE_DATA)
        TRY(read_record(walk, branch.record, &value, err));
    if (branch.type == MMDB_RECORD_TYPE_DATA || branch.type == MMDB_RECORD_TYPE_EMPTY)
        return add_range(walk->table,
                         walk->is_in_ipv6 ? MAX(prefix.address, IPV4_LAST + 1) : prefix.address,
                         value, err);
    if (branch.type != MMDB_RECORD_TYPE_SEARCH_NODE || prefix.length == 128)
        return fail_damaged(MMDB_CORRUPT_SEARCH_TREE_ERROR, err);
    TRY(read_node(walk, branch.node, halves, err));
    prefix.length++;
    TRY(walk_branch(walk, halves[0], prefix, err));
    prefix.address |= (ip_address)1 << (128 - prefix.length);
    return walk_branch(walk, halves[1], prefix, err);
}

/* A file of both families keeps IPv4 under ::/96. */
static int walk_tree(struct walk *walk, struct error *err)
{
    const struct branch root = {.type = MMDB_RECORD_TYPE_SEARCH_NODE};
    bool has_ipv6 = walk->database.metadata.ip_version == 6;
    struct branch halves[2] = {root};

    walk->visits_left = (uint64_t)walk->database.metadata.node_count * MAX_VISITS_PER_NODE;
    for (int i = 0; has_ipv6 && i < IPV4_MAPPED_BITS && halves->type == root.type; i++)
        TRY(read_node(walk, halves->node, halves, err));
    walk->has_ipv4_node = halves->type == root.type;
    walk->ipv4_node = halves->node;
    TRY(add_range(walk->table, 0, GEO_UNKNOWN, err));
    TRY(walk_branch(walk, halves[0], (struct prefix){IPV4_FIRST, IPV4_MAPPED_BITS}, err));
    walk->is_in_ipv6 = true;
    if (!has_ipv6)
        return add_range(walk->table, IPV4_LAST + 1, GEO_UNKNOWN, err);
    return walk_branch(walk, root, (struct prefix){0, 0}, err);
}

static int refuse_file(const char *path, struct error *err)
{
    return fail(err, -EINVAL, "%s must be a regular file of at most %s", path,
                size_words(MAX_FILE_BYTES).text);
}

static int copy_file(const char *path, int copy, struct error *err)
{
    enum { UNPACKING_STEP = 16 << 20 };
    AUTO_INPUT struct input *input = NULL;
    struct text bytes;

    TRY(input_open(path, &input, err));
    if (!input->is_regular || input->size > MAX_FILE_BYTES)
        return refuse_file(path, err);
    TRY(input_decompress(&input, err));
    for (uint64_t room = 0;;) {
        TRY(input_peek(input, 1, &bytes, err));
        if (bytes.length == 0)
            return 0;
        if (input->bytes_read > MAX_FILE_BYTES)
            return refuse_file(path, err);
        if (input->bytes_read > room) {
            /* How much a gzipped file holds shows only as it is read. */
            uint64_t more = input->size ?: UNPACKING_STEP;

            TRY(memory_check_available(more, err));
            room += more;
        }

        ssize_t written = write(copy, bytes.data, bytes.length);
        if (written < 0)
            return fail_errno(err, "cannot hold %s in memory", path);
        input_skip(input, (size_t)written);
    }
}

/* The library maps what it opens, and would die of SIGBUS if a download cut that short. */
static int open_copy(const char *path, MMDB_s *database, struct error *err)
{
    AUTO_CLOSE int copy = memfd_create("geo", MFD_CLOEXEC);

    if (copy < 0)
        return fail_errno(err, "cannot hold %s in memory", path);
    TRY(copy_file(path, copy, err));

    int status = MMDB_open(words_printf("/proc/self/fd/%d", copy).text, MMDB_MODE_MMAP, database);
    if (status == MMDB_FILE_OPEN_ERROR)
        return fail_errno(err, "cannot read %s by way of /proc", path);
    if (status != MMDB_SUCCESS)
        return fail(err, -EINVAL,
                    "%s is not a whole MaxMind DB file (.mmdb); unpack it, or download it again",
                    path);
    return 0;
}

int geo_table_load(const char *path, enum geo_field field, struct geo_table *table,
                   struct error *err)
{
    struct walk walk = {.field = field, .table = table, .records = MAP_OF(struct map_item)};

    TRY(open_copy(path, &walk.database, err));
    table->built = walk.database.metadata.build_epoch;

    int code = walk_tree(&walk, err);
    map_clear(&walk.records);
    MMDB_close(&walk.database);
    if (code < 0)
        return fail_within(err, code, "%s", path);
    if (table->known == 0)
        return fail(err, -EINVAL, "%s gives no address %s; is it the right database?", path,
                    field == GEO_ASN ? "an ASN" : "a country");
    table->ranges = xreallocarray(table->ranges, table->count, sizeof *table->ranges);
    index_blocks(table);
    return 0;
}

void geo_table_clear(struct geo_table *table)
{
    free(table->ranges);
    free(table->block_starts);
    *table = (struct geo_table){0};
}
