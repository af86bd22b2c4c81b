#include "policy/syntax/node.h"

#include <ctype.h>

#include "base/file.h"
#include "base/file_stamps.h"

/* Fails with the nearest keyword, or with all of them if none is near. */
static int fail_unknown(const struct node *node, const char *what, const char *const *keywords,
                        size_t count, struct error *err)
{
    const char *nearest = keyword_nearest(node->text, keywords, count);
    AUTO_FREE char *all = xstrdup("");

    if (nearest)
        return node_fail(node, err, "unknown %s \"%.80s\"; did you mean \"%s\"?", what, node->text,
                         nearest);
    for (size_t i = 0; i < count; i++)
        string_append(&all, "%s%s", i ? ", " : "", keywords[i]);
    return node_fail(node, err, "unknown %s \"%.80s\"; expected one of: %s", what, node->text, all);
}

static int find_keyword(const struct node *node, const char *what, const char *const *keywords,
                        size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (keyword_equal(node->text, keywords[i]))
            return (int)i;
    return fail_unknown(node, what, keywords, count, err);
}

int node_read_fields(const struct node *map, const struct field *fields, size_t count,
                     struct error *err)
{
    AUTO_FREE const char **keys = xcalloc(count, sizeof *keys);

    for (size_t i = 0; i < count; i++) {
        keys[i] = fields[i].key;
        *fields[i].value = NULL;
    }
    if (!map || map->kind == NODE_EMPTY)
        return 0;
    if (map->kind != NODE_MAP)
        return node_fail(map, err, "expected keys and values here, such as \"%s: ...\"", keys[0]);
    for (size_t i = 0; i < map->count; i++) {
        int at = find_keyword(map->keys[i], "key", keys, count, err);

        TRY(at);
        if (*fields[at].value)
            return node_fail(map->keys[i], err, "duplicate key \"%s\"", keys[at]);
        *fields[at].value = map->items[i];
    }
    return 0;
}

int node_text(const struct node *node, const char **text, struct error *err)
{
    if (!node)
        return 0;
    if (node->kind == NODE_EMPTY)
        return node_fail(node, err, "a value is missing here");
    if (node->kind != NODE_TEXT)
        return node_fail(node, err, "expected one value here, not a %s",
                         node->kind == NODE_LIST ? "list" : "map");
    *text = node->text;
    return 0;
}

/* Starts a reader: returns unless the node is text, which `text` then holds. */
#define TEXT_OR_RETURN(text, node, err)                                                            \
    const char *text = NULL; /* NOLINT(bugprone-macro-parentheses) */                              \
    TRY(node_text((node), &(text), (err)));                                                        \
    if (!(text))                                                                                   \
    return 0

int name_check(const char *text, struct error *err)
{
    size_t length = 0;

    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("._-", text[length])))
        length++;
    if (text[length] || !length || length >= NAME_SIZE)
        return fail(err, -EINVAL, "a name is 1 to %d ASCII letters, digits, '.', '_' or '-'",
                    NAME_SIZE - 1);
    return 0;
}

int node_name(const struct node *node, char name[NAME_SIZE], struct error *err)
{
    TEXT_OR_RETURN(text, node, err);
    TRY(node_locate(node, name_check(text, err), err));
    memcpy(name, text, strlen(text) + 1);
    return 0;
}

int node_choice(const struct node *node, const char *const *keywords, size_t count, int *choice,
                struct error *err)
{
    TEXT_OR_RETURN(text, node, err);
    int at = find_keyword(node, "value", keywords, count, err);

    TRY(at);
    *choice = at;
    return 0;
}

int node_bool(const struct node *node, bool *value, struct error *err)
{
    static const char *const keywords[] = {"false", "true", "no", "yes", "off", "on"};
    int choice = *value;

    TRY(node_choice(node, keywords, COUNT_OF(keywords), &choice, err));
    *value = choice % 2;
    return 0;
}

static int fail_range(const struct node *node, struct words least, struct words most,
                      struct error *err)
{
    return node_fail(node, err, "%s is out of range: it must be from %s to %s", node->text,
                     least.text, most.text);
}

int node_count(const struct node *node, uint64_t least, uint64_t most, uint64_t *count,
               struct error *err)
{
    TEXT_OR_RETURN(text, node, err);
    TRY(node_locate(node, count_parse(text, count, err), err));
    if (*count < least || *count > most)
        return fail_range(node, count_words(least), count_words(most), err);
    return 0;
}

int node_size(const struct node *node, uint64_t least, uint64_t most, uint64_t *bytes,
              struct error *err)
{
    TEXT_OR_RETURN(text, node, err);
    TRY(node_locate(node, size_parse(text, bytes, err), err));
    if (*bytes < least || *bytes > most)
        return fail_range(node, size_words(least), size_words(most), err);
    return 0;
}

int node_duration(const struct node *node, nanos least, nanos most, nanos *duration,
                  struct error *err)
{
    TEXT_OR_RETURN(text, node, err);
    TRY(node_locate(node, duration_parse(text, duration, err), err));
    if (*duration < least || *duration > most)
        return fail_range(node, duration_words(least), duration_words(most), err);
    return 0;
}

int node_rate(const struct node *node, struct rate *rate, struct error *err)
{
    TEXT_OR_RETURN(text, node, err);
    return node_locate(node, rate_parse(text, rate, err), err);
}

int node_path(const struct node *node, char **path, struct error *err)
{
    TEXT_OR_RETURN(text, node, err);
    if (!*text)
        return node_fail(node, err, "the path is empty");
    *path = path_beside(node->file, text);
    file_stamps_note(*path);
    return 0;
}
