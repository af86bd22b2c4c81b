#include "policy/document.h"

#include <search.h>
#include <strings.h>
#include <yaml.h>

/* A policy nests five deep. */
enum { MAX_DEPTH = 32 };
/* Counted with aliases expanded, so a small file cannot stand for a huge one. Longer lists of
 * addresses and customers go in files of their own. */
enum { MAX_NODES = 2000000 };

struct document {
    char *path;
    const struct node *root;
    struct node **nodes; /* owns them all */
    size_t count;
};

struct anchor {
    char *name;
    const struct node *node;
};

struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    struct document *document;
    struct text content;
    void *anchors; /* a search tree of struct anchor */
};

static int read_node(struct reader *reader, int depth, const struct node **node, struct error *err);

static int compare_anchors(const void *a, const void *b)
{
    return strcmp(((const struct anchor *)a)->name, ((const struct anchor *)b)->name);
}

static void anchor_free(void *anchor)
{
    free(((struct anchor *)anchor)->name);
    free(anchor);
}

static void anchor_define(struct reader *reader, const char *name, const struct node *node)
{
    struct anchor *anchor = xcalloc(1, sizeof *anchor);

    anchor->name = xstrdup(name);
    struct anchor **kept = must(tsearch(anchor, &reader->anchors, compare_anchors));
    (*kept)->node = node;
    if (*kept != anchor)
        anchor_free(anchor);
}

static struct node position_of(const struct reader *reader, yaml_mark_t mark)
{
    return (struct node){.file = reader->document->path,
                         .line = (unsigned)mark.line + 1,
                         .column = (unsigned)mark.column + 1,
                         .weight = 1};
}

/* libyaml gives only an offset for bytes that are not text. */
static yaml_mark_t mark_at(struct text content, size_t offset)
{
    yaml_mark_t mark = {0};

    for (size_t i = 0; i < offset && i < content.length; i++) {
        mark.line += content.data[i] == '\n';
        mark.column = content.data[i] == '\n' ? 0 : mark.column + 1;
    }
    return mark;
}

static const char *syntax_advice(const struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;

    if (parser->error == YAML_READER_ERROR)
        return "; save the file as UTF-8 text";
    if (parser->buffer.pointer && *parser->buffer.pointer == '\t')
        return "; indent with spaces, not tabs";
    if (parser->buffer.pointer && *parser->buffer.pointer == ':')
        return "; check the indentation, and put quotes around an IPv6 address";
    return "";
}

static int advance(struct reader *reader, struct error *err)
{
    const yaml_parser_t *parser = &reader->parser;

    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event))
        return 0;

    struct node at = position_of(reader, parser->error == YAML_READER_ERROR
                                             ? mark_at(reader->content, parser->problem_offset)
                                             : parser->problem_mark);
    return node_fail(&at, err, "not valid YAML: %s%s%s%s", parser->problem,
                     parser->context ? " " : "", parser->context ? parser->context : "",
                     syntax_advice(reader));
}

static int read_scalar(const yaml_event_t *event, struct node *node, struct error *err)
{
    const char *value = (const char *)event->data.scalar.value;
    bool plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;

    if (strlen(value) != event->data.scalar.length)
        return node_fail(node, err, "text cannot hold a NUL character");
    node->text = xstrdup(value);
    if (!plain || (*value && strcmp(value, "~") != 0 && strcasecmp(value, "null") != 0))
        node->kind = NODE_TEXT;
    return 0;
}

static int add_item(struct node *node, const struct node *key, const struct node *item,
                    struct error *err)
{
    if (key) {
        node->keys = array_grow(node->keys, node->count, sizeof(struct node *));
        node->keys[node->count] = key;
    }
    *APPEND(node->items, node->count) = item;
    node->weight += item->weight;
    if (node->weight > MAX_NODES)
        return node_fail(node, err, "more than %s values, counting those behind aliases",
                         count_words(MAX_NODES).text);
    return 0;
}

static int read_list(struct reader *reader, int depth, struct node *list, struct error *err)
{
    list->kind = NODE_LIST;
    for (;;) {
        const struct node *item;

        TRY(advance(reader, err));
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return 0;
        TRY(read_node(reader, depth + 1, &item, err));
        TRY(add_item(list, NULL, item, err));
    }
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const struct node *)a)->text, ((const struct node *)b)->text);
}

static void keep_key(void *key)
{
}

static void key_tree_free(void **tree)
{
    tdestroy(*tree, keep_key);
}

/* The key of that text that came before, or NULL if this is the first. */
static const struct node *remember_key(void **tree, const struct node *key)
{
    const struct node *const *known = tfind(key, tree, compare_keys);

    must(tsearch(key, tree, compare_keys));
    return known ? *known : NULL;
}

/* `<<: *base` adds the keys that the map does not have itself. */
static int merge(struct node *map, void **keys, const struct node *from, struct error *err)
{
    if (from->kind != NODE_MAP && from->kind != NODE_LIST)
        return node_fail(from, err, "<< needs a map to merge");
    for (size_t i = 0; i < from->count; i++) {
        if (from->kind == NODE_LIST)
            TRY(merge(map, keys, from->items[i], err));
        else if (!remember_key(keys, from->keys[i]))
            TRY(add_item(map, from->keys[i], from->items[i], err));
    }
    return 0;
}

/* Some maps have customers' API keys as their keys, and errors go to the log. */
static struct words quote_if_setting(const char *key)
{
    bool is_setting = strlen(key) < 16 && !key[strspn(key, "abcdefghijklmnopqrstuvwxyz_")];

    return is_setting ? words_printf(" \"%s\"", key) : (struct words){""};
}

static int read_map(struct reader *reader, int depth, struct node *map, struct error *err)
{
    CLEANUP(key_tree_free) void *keys = NULL;
    const struct node *merged = NULL;

    map->kind = NODE_MAP;
    for (;;) {
        const struct node *key, *value;

        TRY(advance(reader, err));
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return merged ? merge(map, &keys, merged, err) : 0;
        TRY(read_node(reader, depth + 1, &key, err));
        if (!key->text)
            return node_fail(key, err, "a key must be plain text");

        const struct node *first = remember_key(&keys, key);
        if (first)
            return node_fail(key, err, "duplicate key%s, first given on line %u",
                             quote_if_setting(key->text).text, first->line);
        TRY(advance(reader, err));
        TRY(read_node(reader, depth + 1, &value, err));
        if (strcmp(key->text, "<<") == 0)
            merged = value;
        else
            TRY(add_item(map, key, value, err));
    }
}

static int read_alias(struct reader *reader, const struct node **node, struct error *err)
{
    struct anchor wanted = {.name = (char *)reader->event.data.alias.anchor};
    struct anchor **found = tfind(&wanted, &reader->anchors, compare_anchors);
    struct node at = position_of(reader, reader->event.start_mark);

    if (!found)
        return node_fail(&at, err, "*%s names no anchor; put quotes around text that starts with *",
                         wanted.name);
    *node = (*found)->node;
    return 0;
}

static struct node *node_new(struct reader *reader)
{
    struct node *node = xcalloc(1, sizeof *node);

    *node = position_of(reader, reader->event.start_mark);
    *APPEND(reader->document->nodes, reader->document->count) = node;
    return node;
}

/* Reads the node that the current event starts. */
static int read_node(struct reader *reader, int depth, const struct node **out, struct error *err)
{
    const yaml_event_t *event = &reader->event;

    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, out, err);

    /* Every kind of node has its anchor first in the event's union. */
    const char *name = (const char *)event->data.scalar.anchor;
    AUTO_FREE char *anchor = name ? xstrdup(name) : NULL;
    struct node *node = node_new(reader);

    *out = node;
    if (depth > MAX_DEPTH)
        return node_fail(node, err, "nested more than %d deep", MAX_DEPTH);
    if (reader->document->count > MAX_NODES)
        return node_fail(node, err, "more than %s values", count_words(MAX_NODES).text);
    if (event->type == YAML_SCALAR_EVENT)
        TRY(read_scalar(event, node, err));
    else if (event->type == YAML_SEQUENCE_START_EVENT)
        TRY(read_list(reader, depth, node, err));
    else
        TRY(read_map(reader, depth, node, err));
    if (anchor)
        anchor_define(reader, anchor, node);
    return 0;
}

/* Empty documents, as a stray `---` makes, are passed over. */
static int read_stream(struct reader *reader, struct error *err)
{
    const struct node **root = &reader->document->root;

    *root = node_new(reader);
    while (reader->event.type != YAML_STREAM_END_EVENT) {
        const struct node *node;

        TRY(advance(reader, err));
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        TRY(advance(reader, err));
        TRY(read_node(reader, 0, &node, err));
        if (node->kind != NODE_EMPTY && (*root)->kind != NODE_EMPTY)
            return node_fail(node, err, "a second YAML document starts here; remove the ---");
        if (node->kind != NODE_EMPTY)
            *root = node;
    }
    return 0;
}

static void reader_close(struct reader *reader)
{
    yaml_event_delete(&reader->event);
    yaml_parser_delete(&reader->parser);
    tdestroy(reader->anchors, anchor_free);
}

int document_parse(const char *path, struct text content, struct document **out, struct error *err)
{
    CLEANUP(document_free_cleanup) struct document *document = xcalloc(1, sizeof *document);
    CLEANUP(reader_close) struct reader reader = {.document = document, .content = content};

    document->path = xstrdup(path);
    must(yaml_parser_initialize(&reader.parser) ? &reader : NULL);
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)content.data,
                                 content.length);
    TRY(read_stream(&reader, err));
    *out = TAKE(document);
    return 0;
}

const struct node *document_root(const struct document *document)
{
    return document->root;
}

void document_free(struct document *document)
{
    for (size_t i = 0; i < document->count; i++) {
        free(document->nodes[i]->text);
        free(document->nodes[i]->keys);
        free(document->nodes[i]->items);
        free(document->nodes[i]);
    }
    free(document->nodes);
    free(document->path);
    free(document);
}
