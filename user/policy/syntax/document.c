#include "policy/syntax/document.h"

#include <malloc.h>
#include <sys/param.h>
#include <yaml.h>

#include "base/hash.h"
#include "base/map.h"
#include "base/memory_limit.h"
#include "base/secret.h"
#include "policy/syntax/quantity.h"

enum {
    /* A policy nests five deep. */
    MAX_DEPTH = 32,
    /* Longer lists of addresses and customers go in files of their own. */
    MAX_NODES = 1000000,
    /* Fewer leave the heap under a few megabytes larger. */
    MIN_NODES_TO_TRIM = 50000,
    /* The most memory that a policy makes of a value, and of a byte of text, as measured. */
    BYTES_PER_NODE = 200,
    BYTES_PER_BYTE = 4,
    NODES_PER_MEMORY_CHECK = 32768,
    /* libyaml's own directives, for ! and !!. */
    BUILT_IN_TAGS = 2,
};

struct document {
    char *path;
    const struct node *root;
    struct node **nodes; /* owns them all */
    size_t count;
};

/* The size of a subtree with its aliases expanded: a small file must not stand for a huge one. */
struct extent {
    size_t nodes, bytes;
};

struct anchor {
    struct map_item item;
    const struct node *node;
    struct extent extent;
};

struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    struct document *document;
    struct text content;
    size_t fed; /* bytes of it that the parser has had */
    struct address_lists *lists;
    struct extent extent; /* of all that has been read */
    struct map anchors;
    struct map keys; /* of every map, under its address and their text; each tag is the line */
};

static int read_node(struct reader *reader, int depth, const struct node **node, struct error *err);

void node_place_error(const struct node *node, struct error *err)
{
    if (node->text)
        secret_redact(err->text, text_of(node->text));
    error_prefix(err, "%s:%u:%u", node->file, node->line, node->column);
}

static struct node position_of(const struct reader *reader, yaml_mark_t mark)
{
    return (struct node){.file = reader->document->path,
                         .line = (unsigned)mark.line + 1,
                         .column = (unsigned)mark.column + 1,
                         .lists = reader->lists};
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
    if (text_contains(reader->content, TEXT(NO_BREAK_SPACE)))
        return "; the file has no-break spaces, as pasted text may";
    return "";
}

/* Whether libyaml has come upon %TAG: in the document that it has just started, or on the way. */
static bool has_tag_directive(const struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;

    if (reader->event.type == YAML_DOCUMENT_START_EVENT)
        return reader->event.data.document_start.tag_directives.start != NULL;
    return parser->tag_directives.top - parser->tag_directives.start > BUILT_IN_TAGS;
}

/* libyaml takes all of a document's directives in one call, comparing each with all before it.
 * Only its input running dry can stop that. */
static int feed(void *context, unsigned char *buffer, size_t room, size_t *length)
{
    struct reader *reader = context;

    *length = MIN(room, reader->content.length - reader->fed);
    memcpy(buffer, reader->content.data + reader->fed, *length);
    reader->fed += *length;
    return !has_tag_directive(reader);
}

static int advance(struct reader *reader, struct error *err)
{
    const yaml_parser_t *parser = &reader->parser;

    yaml_event_delete(&reader->event);

    bool is_parsed = yaml_parser_parse(&reader->parser, &reader->event);
    if (has_tag_directive(reader)) {
        struct node at = position_of(reader, is_parsed ? reader->event.start_mark : parser->mark);

        return node_fail(&at, err, "a policy takes no %%TAG directives");
    }
    if (is_parsed)
        return 0;

    struct node at = position_of(reader, parser->error == YAML_READER_ERROR
                                             ? mark_at(reader->content, parser->problem_offset)
                                             : parser->problem_mark);
    return node_fail(&at, err, "not valid YAML: %s%s%s%s", parser->problem,
                     parser->context ? " " : "", parser->context ? parser->context : "",
                     syntax_advice(reader));
}

static int check_memory(const struct reader *reader, struct extent extent, struct error *err)
{
    int code =
        memory_check_available(extent.nodes * BYTES_PER_NODE + extent.bytes * BYTES_PER_BYTE, err);

    return code < 0 ? fail_within(err, code, "%s", reader->document->path) : 0;
}

static int add_extent(struct reader *reader, const struct node *at, struct extent more,
                      struct error *err)
{
    if (reader->document->count % NODES_PER_MEMORY_CHECK == NODES_PER_MEMORY_CHECK - 1)
        TRY(check_memory(reader, (struct extent){NODES_PER_MEMORY_CHECK, 0}, err));
    reader->extent.nodes += more.nodes;
    reader->extent.bytes += more.bytes;
    if (reader->extent.nodes > MAX_NODES)
        return node_fail(at, err, "more than %s values, counting those behind aliases",
                         count_words(MAX_NODES).text);
    if (reader->extent.bytes > MAX_DOCUMENT_BYTES)
        return node_fail(at, err, "more than %s of text, counting that behind aliases",
                         size_words(MAX_DOCUMENT_BYTES).text);
    return 0;
}

static int read_scalar(struct reader *reader, struct node *node, struct error *err)
{
    const yaml_event_t *event = &reader->event;
    const char *value = (const char *)event->data.scalar.value;
    bool plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;

    if (strlen(value) != event->data.scalar.length)
        return node_fail(node, err, "text cannot hold a NUL character");
    if (plain && strstr(value, NO_BREAK_SPACE))
        return node_fail(node, err, "there is a no-break space here; type an ordinary one");
    node->text = xstrdup(value);
    if (!plain || (*value && strcmp(value, "~") != 0 && strcasecmp(value, "null") != 0))
        node->kind = NODE_TEXT;
    return add_extent(reader, node, (struct extent){.bytes = event->data.scalar.length}, err);
}

static void add_member(struct node *map, const struct node *key, const struct node *value)
{
    map->keys = array_grow(map->keys, map->count, sizeof(struct node *));
    map->keys[map->count] = key;
    *APPEND(map->items, map->count) = value;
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
        *APPEND(list->items, list->count) = item;
    }
}

/* The line on which the map got this key before, or 0 if it is new. */
static unsigned remember_key(struct reader *reader, const struct node *map, const struct node *key)
{
    struct map_item *item =
        map_obtain(&reader->keys, hash_text(text_of(key->text), (uintptr_t)map));

    return EXCHANGE(item->tag, key->line);
}

/* `<<: *base` adds the keys that the map does not have itself. */
static int merge(struct reader *reader, struct node *map, const struct node *from,
                 struct error *err)
{
    if (from->kind != NODE_MAP && from->kind != NODE_LIST)
        return node_fail(from, err, "<< needs a map to merge");
    for (size_t i = 0; i < from->count; i++) {
        if (from->kind == NODE_LIST)
            TRY(merge(reader, map, from->items[i], err));
        else if (!remember_key(reader, map, from->keys[i]))
            add_member(map, from->keys[i], from->items[i]);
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
    const struct node *merged = NULL;

    map->kind = NODE_MAP;
    for (;;) {
        const struct node *key, *value;

        TRY(advance(reader, err));
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return merged ? merge(reader, map, merged, err) : 0;
        TRY(read_node(reader, depth + 1, &key, err));
        if (!key->text)
            return node_fail(key, err, "a key must be plain text");

        unsigned first_line = remember_key(reader, map, key);
        if (first_line)
            return node_fail(key, err, "duplicate key%s, first given on line %u",
                             quote_if_setting(key->text).text, first_line);
        TRY(advance(reader, err));
        TRY(read_node(reader, depth + 1, &value, err));
        if (strcmp(key->text, "<<") == 0)
            merged = value;
        else
            add_member(map, key, value);
    }
}

static uint64_t anchor_id(const yaml_char_t *name)
{
    return hash_text(text_of((const char *)name), 0);
}

static int read_alias(struct reader *reader, const struct node **node, struct error *err)
{
    const yaml_char_t *name = reader->event.data.alias.anchor;
    const struct anchor *anchor = map_find(&reader->anchors, anchor_id(name));
    struct node at = position_of(reader, reader->event.start_mark);

    if (!anchor)
        return node_fail(&at, err,
                         "*%.80s names no anchor; put quotes around text that starts with *", name);
    *node = anchor->node;
    return add_extent(reader, &at, anchor->extent, err);
}

static void define_anchor(struct reader *reader, uint64_t id, const struct node *node,
                          struct extent before)
{
    struct anchor *anchor = map_obtain(&reader->anchors, id);

    anchor->node = node;
    anchor->extent =
        (struct extent){reader->extent.nodes - before.nodes, reader->extent.bytes - before.bytes};
}

static struct node *node_new(struct reader *reader)
{
    struct node *node = xcalloc(1, sizeof *node);

    *node = position_of(reader, reader->event.start_mark);
    *APPEND(reader->document->nodes, reader->document->count) = node;
    return node;
}

/* Passing over any other would turn `path: ! /health` into its opposite. */
static bool is_standard_tag(const yaml_char_t *tag)
{
    return string_after((const char *)tag, "tag:yaml.org,2002:");
}

/* Reads the node that the current event starts. */
static int read_node(struct reader *reader, int depth, const struct node **out, struct error *err)
{
    const yaml_event_t *event = &reader->event;

    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, out, err);

    /* Every kind of node has its anchor and its tag first in the event's union. */
    uint64_t anchor = event->data.scalar.anchor ? anchor_id(event->data.scalar.anchor) : 0;
    struct extent before = reader->extent;
    struct node *node = node_new(reader);

    *out = node;
    if (depth > MAX_DEPTH)
        return node_fail(node, err, "nested more than %d deep", MAX_DEPTH);
    if (event->data.scalar.tag && !is_standard_tag(event->data.scalar.tag))
        return node_fail(node, err,
                         "! starts a YAML tag, which neither negates nor includes anything here; "
                         "put quotes around text that starts with !");
    TRY(add_extent(reader, node, (struct extent){.nodes = 1}, err));
    if (event->type == YAML_SCALAR_EVENT)
        TRY(read_scalar(reader, node, err));
    else if (event->type == YAML_SEQUENCE_START_EVENT)
        TRY(read_list(reader, depth, node, err));
    else
        TRY(read_map(reader, depth, node, err));
    if (anchor)
        define_anchor(reader, anchor, node, before);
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
    map_clear(&reader->anchors);
    map_clear(&reader->keys);
}

int document_parse(const char *path, struct text content, struct address_lists *lists,
                   struct document **out, struct error *err)
{
    CLEANUP(document_free_cleanup) struct document *document = xcalloc(1, sizeof *document);
    CLEANUP(reader_close)
    struct reader reader = {.document = document,
                            .content = content,
                            .lists = lists,
                            .anchors = MAP_OF(struct anchor),
                            .keys = MAP_OF(struct map_item)};

    document->path = xstrdup(path);
    must(yaml_parser_initialize(&reader.parser) ? &reader : NULL);
    yaml_parser_set_input(&reader.parser, feed, &reader);
    TRY(check_memory(&reader, (struct extent){0, content.length}, err));
    TRY(read_stream(&reader, err));
    TRY(check_memory(&reader, reader.extent, err));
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
    /* The policy was allocated after them, so the heap would not shrink by itself. */
    if (document->count >= MIN_NODES_TO_TRIM)
        malloc_trim(0);
    free(document->path);
    free(document);
}
