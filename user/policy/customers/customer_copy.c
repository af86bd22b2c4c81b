#include "policy/customers/customer_copy.h"

#include <csv.h>

#include "policy/customers/csv_rows.h"
#include "policy/requests/canonical.h"

#define NO_COLUMN SIZE_MAX

struct copier {
    const struct request_policy *policy;
    FILE *copy;
    size_t width, column;
    /* A name's own row overrides that of its digest, so those come in a second pass. */
    bool takes_digests;
    struct map overridden;
};

static const char *name_heading(const struct copier *copier)
{
    return copier->policy->slots.names[copier->policy->customers.by];
}

static bool is_heading(void *context, const char *cell)
{
    return keyword_equal(cell, name_heading(context)) ||
           keyword_equal(cell, words_printf("%s_sha256", name_heading(context)).text);
}

/* `name` may be NULL. */
static void write_row(const struct copier *copier, const struct csv_row *row, const char *name)
{
    for (size_t i = 0; i < row->count; i++) {
        struct text cell = name && i == copier->column ? text_of(name) : row->cells[i];

        /* libcsv writes a byte at a time, and only a cell with a quote in it needs that. */
        if (memchr(cell.data, '"', cell.length))
            csv_fwrite(copier->copy, cell.data, cell.length);
        else
            fprintf(copier->copy, "\"%.*s\"", TEXT_ARGS(cell));
        putc_unlocked(i + 1 < row->count ? ',' : '\n', copier->copy);
    }
}

static void take_name(struct copier *copier, const struct csv_row *row, struct text name)
{
    const struct customers *customers = &copier->policy->customers;
    char buffer[MAX_CUSTOMER_NAME + CANONICAL_SLACK];
    struct words digest = customer_digest_words(canonical_value(name, customers->form, buffer));
    struct written_customer written;

    write_row(copier, row, digest.text);
    if (customers->listed.has_digests && written_customer_parse(text_of(digest.text), &written) &&
        customer_map_find_written(&customers->listed, &written))
        map_obtain(&copier->overridden, written.ids[0]);
}

static int take_row(void *context, const struct csv_row *row, struct error *err)
{
    struct copier *copier = context;
    struct written_customer written;

    if (copier->width == 0) {
        copier->width = row->count;
        for (size_t i = 0; i < row->count; i++)
            copier->column = is_heading(copier, row->cells[i].data) ? i : copier->column;
        if (!copier->takes_digests)
            write_row(copier, row, NULL);
        return 0;
    }
    /* Comments, and repeats of the header. */
    if (copier->column >= row->count || is_heading(copier, row->cells[copier->column].data) ||
        (row->cells[0].data[0] == '#' && row->count == 1 && copier->width > 1))
        return 0;

    struct text name = row->cells[copier->column];
    TRY(customer_name_parse(copier->policy->customers.by, copier->policy->customers.form, name,
                            &written, err));
    if (!written.is_digest && !copier->takes_digests)
        take_name(copier, row, name);
    if (written.is_digest && copier->takes_digests &&
        !map_find(&copier->overridden, written.ids[written.count - 1]))
        write_row(copier, row, NULL);
    return 0;
}

int customer_file_copy(const char *path, const struct request_policy *policy, FILE *copy,
                       struct error *err)
{
    struct copier copier = {policy, copy, 0, NO_COLUMN, false, MAP_OF(struct map_item)};
    struct csv_reader reader = {is_heading, take_row, &copier};
    int code = csv_rows_read(path, &reader, err);

    copier.width = 0;
    copier.takes_digests = true;
    if (code == 0 && policy->customers.listed.has_digests)
        code = csv_rows_read(path, &reader, err);
    map_clear(&copier.overridden);
    return code == -ENOMSG ? fail(err, code, "%s has lost its header", path) : code;
}
