#include "policy/address_set.h"

#include <sys/param.h>

#include "base/file.h"

/* Room for the most entries, each with a comment. */
#define MAX_LIST_BYTES ((size_t)512 << 20)

static void push(struct address_set *set, ip_address first, ip_address last)
{
    *APPEND(set->ranges, set->count) = (struct address_range){first, last};
}

/* An IPv6 range that spans the mapped block leaves it out: ::/0 means no IPv4 address. */
static int add_range(struct address_set *set, ip_address first, ip_address last, struct error *err)
{
    if (++set->entries > MAX_ADDRESS_ENTRIES)
        return fail(err, -E2BIG, "a list holds at most %s entries",
                    count_words(MAX_ADDRESS_ENTRIES).text);
    if (first < IPV4_FIRST && last >= IPV4_FIRST) {
        push(set, first, IPV4_FIRST - 1);
        first = IPV4_LAST + 1;
    }
    if (first <= last)
        push(set, first, last);
    return 0;
}

static int add_entry(struct address_set *set, struct text entry, struct error *err)
{
    struct text rest = entry, start = text_trim(text_cut(&rest, '-'));
    ip_address first, last;
    struct prefix prefix;

    if (!rest.data || !address_parse(start, &first) || !address_parse(text_trim(rest), &last)) {
        TRY(prefix_parse(entry, &prefix, err));
        return add_range(set, prefix.address, prefix_last(prefix), err);
    }
    if (address_is_ipv4(first) != address_is_ipv4(last))
        return fail(err, -EINVAL, "the range %.*s mixes IPv4 and IPv6", TEXT_ARGS(entry));
    if (first > last)
        return fail(err, -EINVAL, "the range %.*s runs backwards", TEXT_ARGS(entry));
    return add_range(set, first, last, err);
}

/* What is left of a feed's line without its comment, and a spreadsheet's quotes and commas. */
static struct text entry_of_line(struct text line)
{
    struct text entry = text_without_bom(line);

    entry = text_cut(&entry, '#');
    entry = text_trim(text_cut(&entry, ';'));
    while (entry.length && entry.data[entry.length - 1] == ',')
        entry = text_trim((struct text){entry.data, entry.length - 1});
    if (entry.length >= 2 && entry.data[0] == '"' && entry.data[entry.length - 1] == '"')
        entry = text_trim((struct text){entry.data + 1, entry.length - 2});
    return entry;
}

static int add_lines(struct address_set *set, const char *path, struct text rest, struct error *err)
{
    if (memchr(rest.data, '\0', rest.length))
        return fail(err, -EINVAL, "%s: not plain text; save it as UTF-8", path);

    char newline = memchr(rest.data, '\n', rest.length) ? '\n' : '\r';
    for (size_t number = 1; rest.data; number++) {
        struct text line = text_cut(&rest, newline), entry = entry_of_line(line);
        int code = entry.length ? add_entry(set, entry, err) : 0;

        if (code < 0)
            return fail_within(err, code, "%s:%zu:%td", path, number, entry.data - line.data + 1);
    }
    return 0;
}

static int add_file(struct address_set *set, const struct node *node, struct error *err)
{
    AUTO_FREE char *path = NULL, *content = NULL;
    const struct node *file;
    size_t length;

    TRY(node_fields(node, err, {"file", &file}));
    TRY(node_path(file, &path, err));
    if (!path)
        return node_fail(node, err, "expected an address, a prefix or {file: PATH}");
    TRY(node_locate(file, file_read(path, MAX_LIST_BYTES, &content, &length, err), err));
    return add_lines(set, path, (struct text){content, length}, err);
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
    return node_locate(node, add_entry(set, text_of(text), err), err);
}

static int compare_ranges(const void *left, const void *right)
{
    const struct address_range *a = left, *b = right;

    return (a->first > b->first) - (a->first < b->first);
}

static bool joins(const struct address_range *range, ip_address next)
{
    return next <= range->last ||
           (next - 1 == range->last && address_is_ipv4(next) == address_is_ipv4(range->last));
}

static void merge(struct address_set *set)
{
    size_t kept = 0;

    qsort(set->ranges, set->count, sizeof *set->ranges, compare_ranges);
    for (size_t i = 1; i < set->count; i++) {
        struct address_range *last = &set->ranges[kept];

        if (joins(last, set->ranges[i].first))
            last->last = MAX(last->last, set->ranges[i].last);
        else
            set->ranges[++kept] = set->ranges[i];
    }
    set->count = kept + 1;
    set->ranges = xreallocarray(set->ranges, set->count, sizeof *set->ranges);
}

int address_set_read(const struct node *node, struct address_set *set, struct error *err)
{
    if (node_length(node))
        TRY(add_node(set, node, err));
    if (set->count)
        merge(set);
    return 0;
}

void address_set_clear(struct address_set *set)
{
    free(set->ranges);
    *set = (struct address_set){0};
}

size_t address_set_seek(const struct address_set *set, ip_address address)
{
    size_t low = 0, high = set->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (set->ranges[middle].last < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool address_set_covers(const struct address_set *outer, const struct address_set *inner)
{
    for (size_t i = 0; i < inner->count; i++) {
        size_t at = address_set_seek(outer, inner->ranges[i].last);

        if (at == outer->count || outer->ranges[at].first > inner->ranges[i].first)
            return false;
    }
    return true;
}
