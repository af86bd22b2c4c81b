#include "policy/addresses/address_lists.h"

#include <math.h>

#include "base/memory_limit.h"

/* Of the prefixes that one network may have. A length that has lost its last digit is wider. */
enum { WIDEST_IPV4 = 8, WIDEST_IPV6 = 16 };

void address_lists_init(struct address_lists *lists)
{
    *lists = (struct address_lists){.quota = {.what = "a policy's address lists together",
                                              .max_lines = MAX_ADDRESS_ENTRIES,
                                              .takes_json = true},
                                    .files.map = MAP_OF(struct data_file)};
}

void address_lists_clear(struct address_lists *lists)
{
    data_files_clear(&lists->files);
    geo_clear(&lists->geo);
}

static void note_if_wide(struct data_file *file, struct text entry, struct address_range range)
{
    int bits = address_is_ipv4(range.first) ? 32 : 128;
    struct text rest = entry;
    ip_address written;

    if ((range.last - range.first) >> (bits - (bits == 32 ? WIDEST_IPV4 : WIDEST_IPV6)) == 0)
        return;
    file->wide_share += ldexp((double)(range.last - range.first), -bits);
    file->last_wide = words_printf("%.*s", TEXT_ARGS(entry));
    file->has_wide_host_bits |=
        address_parse(text_trim(text_cut(&rest, '/')), &written) && written != range.first;
}

/* One file on its way into a set. */
struct reading {
    struct address_set *set;
    struct data_file *file;
    struct data_quota *quota;
    uint64_t lines; /* that the file has taken of the quota */
};

static int add_file_entry(void *context, struct feed_entry entry, struct error *err)
{
    struct reading *reading = context;

    /* A line can hold many. */
    if (++reading->file->entries > reading->lines)
        TRY(data_quota_take_line(reading->quota, err));
    address_set_add(reading->set, entry.range.first, entry.range.last);
    note_if_wide(reading->file, entry.text, entry.range);
    return 0;
}

/* The array doubles as it grows, and sorting it takes a second one. */
static int check_memory(const struct address_set *set, uint64_t lines, struct error *err)
{
    return memory_check_available((2 * lines + set->count) * sizeof *set->ranges, err);
}

static int add_file(struct address_set *set, const struct node *node, enum list_purpose purpose,
                    struct error *err)
{
    AUTO_INPUT struct input *input = NULL;
    AUTO_FREE char *path = NULL;
    const struct node *name;

    TRY(node_fields(node, err, {"file", &name}));
    TRY(node_path(name, &path, err));
    if (!path)
        return node_fail(node, err, "expected an address, a prefix or {file: PATH}");

    struct data_file *file = data_files_add(&node->lists->files, name->text, path);
    uint64_t lines = node->lists->quota.lines;
    TRY(node_locate(name, data_file_open(file->path, &node->lists->quota, &input, err), err));

    struct reading reading = {set, file, &node->lists->quota, node->lists->quota.lines - lines};
    struct feed feed = {.purpose = purpose, .add = add_file_entry, .context = &reading};
    TRY(node_locate(name, check_memory(set, reading.lines, err), err));
    file->entries = 0;
    file->wide_share = 0;
    TRY(feed_read(&feed, input, err));
    file->is_blank = feed.is_blank;
    return 0;
}

static int add_node(struct address_set *set, const struct node *node, enum list_purpose purpose,
                    struct error *err)
{
    struct address_range range;
    const char *text = "";

    /* Unquoted, an address that ends in "::" reads as a key. */
    if (node->kind == NODE_MAP && node->count && strchr(node->keys[0]->text, ':'))
        return node_fail(node, err, "put quotes around this IPv6 address");
    if (geo_is_list_entry(node))
        return geo_add_to_list(&node->lists->geo, node, &node->lists->quota, set, err);
    if (node->kind == NODE_MAP)
        return add_file(set, node, purpose, err);
    if (node->kind == NODE_LIST) {
        for (size_t i = 0; i < node->count; i++)
            TRY(add_node(set, node->items[i], purpose, err));
        return 0;
    }
    TRY(node_text(node, &text, err));
    TRY(node_locate(node, data_quota_take_line(&node->lists->quota, err), err));
    TRY(node_locate(node, address_range_parse(text_of(text), &range, err), err));
    address_set_add(set, range.first, range.last);
    return 0;
}

int address_set_read(const struct node *node, enum list_purpose purpose, struct address_set *set,
                     struct error *err)
{
    if (node_length(node))
        TRY(add_node(set, node, purpose, err));
    address_set_finish(set);
    return 0;
}
