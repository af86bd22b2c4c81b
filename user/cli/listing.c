#include "cli/listing.h"

#include "control/client.h"

/* Each is an item's name and kind, each with a NUL, and its cells or JSON: a tenth of what its
 * object takes. */
struct rows {
    char **items;
    size_t count;
};

static void rows_clear(struct rows *rows)
{
    for (size_t i = 0; i < rows->count; i++)
        free(rows->items[i]);
    free(rows->items);
}

static const char *kind_of(const char *row)
{
    return row + strlen(row) + 1;
}

static const char *after_name(const char *row)
{
    return kind_of(kind_of(row));
}

static int fetch(const struct invocation *invocation, const struct listing *listing,
                 struct rows *rows, struct error *err)
{
    AUTO_JSON *request = json_pack("{ss}", "command", listing->command);

    do {
        AUTO_JSON *page = NULL;
        const json_t *item;
        size_t i;

        TRY(control_call(invocation->paths.socket, request, &page, err));
        json_array_foreach (json_object_get(page, listing->key), i, item) {
            AUTO_FREE char *rest = invocation->json
                                       ? must(json_dumps(item, JSON_STYLE | JSON_ENSURE_ASCII))
                                       : listing->cells(item);

            *APPEND(rows->items, rows->count) =
                xasprintf("%s%c%s%c%s", json_text_at(item, listing->name), '\0',
                          json_text_at(item, listing->kind ?: ""), '\0', rest);
        }
        json_set_count(request, "cursor", json_count_at(page, "cursor"));
    } while (json_count_at(request, "cursor") > 0);
    return 0;
}

static int by_name(const void *a, const void *b, void *listing)
{
    const char *row = *(char *const *)a, *other = *(char *const *)b;

    return ((const struct listing *)listing)->compare(row, other)
               ?: strcmp(kind_of(row), kind_of(other));
}

/* An item comes twice if the daemon has moved it between two pages. */
static void sort_without_repeats(struct rows *rows, const struct listing *listing)
{
    size_t kept = 0;

    if (rows->count > 0)
        qsort_r(rows->items, rows->count, sizeof *rows->items, by_name, (void *)listing);
    for (size_t i = 0; i < rows->count; i++) {
        if (kept > 0 && by_name(&rows->items[kept - 1], &rows->items[i], (void *)listing) == 0)
            free(rows->items[i]);
        else
            rows->items[kept++] = rows->items[i];
    }
    rows->count = kept;
}

static void print_json(const struct rows *rows, const struct listing *listing)
{
    printf("{\n  \"%s\": [", listing->key);
    for (size_t i = 0; i < rows->count; i++)
        printf("%s\n    %s", i ? "," : "", after_name(rows->items[i]));
    puts(rows->count ? "\n  ]\n}" : "]\n}");
}

static void print_table(const struct rows *rows, const struct listing *listing)
{
    struct table *table = table_new(listing->alignment, listing->titles);

    for (size_t i = 0; i < rows->count; i++) {
        table_cell(table, "%s", rows->items[i]);
        table_cells(table, after_name(rows->items[i]));
    }
    table_print(table);
}

int listing_print(const struct invocation *invocation, const struct listing *listing,
                  struct error *err)
{
    CLEANUP(rows_clear) struct rows rows = {0};

    TRY(fetch(invocation, listing, &rows, err));
    sort_without_repeats(&rows, listing);
    if (invocation->json)
        print_json(&rows, listing);
    else if (rows.count > 0)
        print_table(&rows, listing);
    else
        puts(listing->if_empty);
    return 0;
}
