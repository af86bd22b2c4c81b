#include "policy/address_lists.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/log.h"

void address_lists_init(struct address_lists *lists)
{
    *lists = (struct address_lists){
        .quota = {.what = "a policy's address lists together", .most_lines = MAX_ADDRESS_ENTRIES},
        .files = MAP_OF(struct list_file)};
}

void address_lists_clear(struct address_lists *lists)
{
    for (uint32_t slot = 0; slot < lists->files.count; slot++)
        free(((struct list_file *)map_at(&lists->files, slot))->path);
    map_clear(&lists->files);
}

static int add_entry(struct address_set *set, struct text entry, struct error *err)
{
    struct text rest = entry, start = text_trim(text_cut(&rest, '-'));
    ip_address first, last;
    struct prefix prefix;

    if (!rest.data || !address_parse(start, &first) || !address_parse(text_trim(rest), &last)) {
        TRY(prefix_parse(entry, &prefix, err));
        address_set_add(set, prefix.address, prefix_last(prefix));
        return 0;
    }
    if (address_is_ipv4(first) != address_is_ipv4(last))
        return fail(err, -EINVAL, "the range %.*s mixes IPv4 and IPv6", TEXT_ARGS(entry));
    if (first > last)
        return fail(err, -EINVAL, "the range %.*s runs backwards", TEXT_ARGS(entry));
    address_set_add(set, first, last);
    return 0;
}

/* What is left of a feed's line without its comment, and a spreadsheet's quotes and commas. */
static struct text entry_of_line(struct text line)
{
    struct text entry = text_cut(&line, '#');

    entry = text_trim(text_cut(&entry, ';'));
    while (entry.length && entry.data[entry.length - 1] == ',')
        entry = text_trim((struct text){entry.data, entry.length - 1});
    if (entry.length >= 2 && entry.data[0] == '"' && entry.data[entry.length - 1] == '"')
        entry = text_trim((struct text){entry.data + 1, entry.length - 2});
    return entry;
}

static int add_lines(struct address_set *set, struct input *input, struct list_file *file,
                     struct error *err)
{
    struct text line;
    int found;

    file->entries = 0;
    file->is_blank = true;
    while ((found = input_line(input, &line, err)) > 0) {
        struct text entry = entry_of_line(line);
        int code = entry.length ? add_entry(set, entry, err) : 0;

        if (code < 0)
            return fail_within(err, code, "%s:%" PRIu64 ":%td", input->name, input->line,
                               entry.data - line.data + 1);
        file->entries += entry.length > 0;
        file->is_blank = file->is_blank && text_trim(line).length == 0;
    }
    return found;
}

static int add_file(struct address_set *set, const struct node *node, struct error *err)
{
    AUTO_INPUT struct input *input = NULL;
    AUTO_FREE char *path = NULL;
    const struct node *name;

    TRY(node_fields(node, err, {"file", &name}));
    TRY(node_path(name, &path, err));
    if (!path)
        return node_fail(node, err, "expected an address, a prefix or {file: PATH}");
    TRY(node_locate(name, data_file_open(path, &node->lists->quota, &input, err), err));

    struct list_file *file = map_obtain(&node->lists->files, hash_text(text_of(name->text), 0));
    free(file->path);
    file->path = TAKE(path);
    return add_lines(set, input, file, err);
}

static int add_node(struct address_set *set, const struct node *node, struct error *err)
{
    const char *text = "";

    /* Unquoted, an address that ends in "::" reads as a key. */
    if (node->kind == NODE_MAP && node->count && strchr(node->keys[0]->text, ':'))
        return node_fail(node, err, "put quotes around this IPv6 address");
    if (node->kind == NODE_MAP)
        return add_file(set, node, err);
    if (node->kind == NODE_LIST) {
        for (size_t i = 0; i < node->count; i++)
            TRY(add_node(set, node->items[i], err));
        return 0;
    }
    TRY(node_text(node, &text, err));
    TRY(node_locate(node, data_quota_take_line(&node->lists->quota, err), err));
    return node_locate(node, add_entry(set, text_of(text), err), err);
}

int address_set_read(const struct node *node, struct address_set *set, struct error *err)
{
    if (node_length(node))
        TRY(add_node(set, node, err));
    address_set_finish(set);
    return 0;
}

int address_lists_succeed(const struct address_lists *lists, const struct address_lists *last,
                          struct error *err)
{
    for (uint32_t slot = 0; slot < lists->files.count; slot++) {
        const struct list_file *file = map_at(&lists->files, slot);
        const struct list_file *before = last ? map_find(&last->files, file->item.id) : NULL;
        bool is_emptied = before && before->entries > 0 && file->entries == 0;

        if (is_emptied && file->is_blank)
            return fail(err, -EINVAL,
                        "%s has become empty, as after a failed download; if you mean it, leave a "
                        "comment in it, such as \"# none\"",
                        file->path);
        if (is_emptied || (file->is_blank && !before))
            log_warning("%s lists no address", file->path);
    }
    return 0;
}
