/* Typed values out of a document's nodes. Every error points at its node.
 *
 * A NULL node is a key that was left out: readers leave the result as it is, so set the default
 * first. */
#pragma once

#include "policy/syntax/document.h"
#include "policy/syntax/quantity.h"

struct field {
    const char *key;
    const struct node **value; /* set to NULL if the key is left out */
};

/* Sorts a map into its fields, whatever their letter case. An unknown key is an error that names
 * the nearest one. */
int node_read_fields(const struct node *map, const struct field *fields, size_t count,
                     struct error *err);

/* TRY(node_fields(node, err, {"rate", &rate}, {"burst", &burst})); */
#define node_fields(map, err, ...)                                                                 \
    node_read_fields((map), (const struct field[]){__VA_ARGS__},                                   \
                     COUNT_OF(((const struct field[]){__VA_ARGS__})), (err))

/* A list's length. One value counts as a list of one, and nothing as a list of none. */
static inline size_t node_length(const struct node *node)
{
    if (!node || node->kind == NODE_EMPTY)
        return 0;
    return node->kind == NODE_LIST ? node->count : 1;
}

static inline const struct node *node_item(const struct node *node, size_t index)
{
    return node->kind == NODE_LIST ? node->items[index] : node;
}

/* The text belongs to the document. */
int node_text(const struct node *node, const char **text, struct error *err);

enum { NAME_SIZE = 64 };
/* The name of a rule or limit: letters, digits and "._-", so it is safe in any header or label. */
int name_check(const char *text, struct error *err);
int node_name(const struct node *node, char name[NAME_SIZE], struct error *err);

int node_bool(const struct node *node, bool *value, struct error *err);

/* The index of the keyword that the node holds. */
int node_choice(const struct node *node, const char *const *keywords, size_t count, int *choice,
                struct error *err);

int node_count(const struct node *node, uint64_t least, uint64_t most, uint64_t *count,
               struct error *err);
int node_size(const struct node *node, uint64_t least, uint64_t most, uint64_t *bytes,
              struct error *err);
int node_duration(const struct node *node, nanos least, nanos most, nanos *duration,
                  struct error *err);
int node_rate(const struct node *node, struct rate *rate, struct error *err);

/* A path to free, taken from the policy file's directory. `run --watch` follows that file. */
int node_path(const struct node *node, char **path, struct error *err);
