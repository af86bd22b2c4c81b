#include "policy/customers/customer_copy.h"

#include <csv.h>
#include <sys/param.h>

#include "policy/customers/csv_rows.h"
#include "policy/customers/customer_file.h"
#include "policy/requests/canonical.h"

struct copier {
    const struct request_policy *policy;
    FILE *copy;
    size_t width;
    int secrets[MAX_CSV_COLUMNS]; /* each column's slot if it holds secret names, or NO_SLOT */
    size_t column;                /* the first of those */
    /* A name's own row overrides that of its digest, so those come in a second pass. */
    bool takes_digests;
    struct map overridden;
};

static int slot_of_heading(const struct copier *copier, const char *cell)
{
    return customer_file_heading(&copier->policy->customers, &copier->policy->slots, cell);
}

static bool is_heading(void *context, const char *cell)
{
    return slot_of_heading(context, cell) != NO_SLOT;
}

static void write_cell(const struct copier *copier, struct text cell, bool is_last)
{
    /* libcsv writes a byte at a time, and only a cell with a quote in it needs that. */
    if (memchr(cell.data, '"', cell.length))
        csv_fwrite(copier->copy, cell.data, cell.length);
    else
        fprintf(copier->copy, "\"%.*s\"", TEXT_ARGS(cell));
    putc_unlocked(is_last ? '\n' : ',', copier->copy);
}

static struct words digest_of_name(struct copier *copier, int slot, struct text name)
{
    const struct customer_map *listed = customers_rows(&copier->policy->customers, slot);
    char buffer[MAX_CUSTOMER_NAME + CANONICAL_SLACK];
    struct words digest =
        customer_digest_words(canonical_value(name, copier->policy->slots.forms[slot], buffer));
    struct written_customer written;

    if (listed->has_digests && written_customer_parse(text_of(digest.text), &written) &&
        customer_map_find_written(listed, &written))
        map_obtain(&copier->overridden, written.ids[0]);
    return digest;
}

static int parse_name(const struct copier *copier, const struct csv_row *row, size_t column,
                      struct written_customer *written, struct error *err)
{
    int slot = column < copier->width ? copier->secrets[column] : NO_SLOT;

    *written = (struct written_customer){0};
    if (slot == NO_SLOT || column >= row->count || row->cells[column].length == 0)
        return 0;
    return customer_name_parse(slot, copier->policy->slots.forms[slot], row->cells[column], written,
                               err);
}

static int write_row(struct copier *copier, const struct csv_row *row, struct error *err)
{
    for (size_t i = 0; i < row->count; i++) {
        struct written_customer written;
        struct words digest = {""};

        TRY(parse_name(copier, row, i, &written, err));
        if (written.count > 0 && !written.is_digest)
            digest = digest_of_name(copier, copier->secrets[i], row->cells[i]);
        write_cell(copier, *digest.text ? text_of(digest.text) : row->cells[i],
                   i + 1 == row->count);
    }
    return 0;
}

static void take_header(struct copier *copier, const struct csv_row *row)
{
    copier->width = row->count;
    for (size_t i = 0; i < row->count; i++) {
        int slot = slot_of_heading(copier, row->cells[i].data);
        bool is_secret = slot != NO_SLOT && copier->policy->slots.secret & SLOT_BIT(slot);

        copier->secrets[i] = is_secret ? slot : NO_SLOT;
        copier->column = is_secret ? MIN(copier->column, i) : copier->column;
        if (!copier->takes_digests)
            write_cell(copier, row->cells[i], i + 1 == row->count);
    }
}

static int take_row(void *context, const struct csv_row *row, struct error *err)
{
    struct copier *copier = context;
    struct written_customer written;

    if (copier->width == 0) {
        take_header(copier, row);
        return 0;
    }
    /* Comments, and repeats of the header. */
    if ((copier->column < row->count && is_heading(copier, row->cells[copier->column].data)) ||
        csv_row_is_comment(row, copier->width))
        return 0;
    TRY(parse_name(copier, row, copier->column, &written, err));
    if (written.is_digest != copier->takes_digests ||
        (written.is_digest && map_find(&copier->overridden, written.ids[written.count - 1])))
        return 0;
    return write_row(copier, row, err);
}

int customer_file_copy(const char *path, const struct request_policy *policy, FILE *copy,
                       struct error *err)
{
    struct copier copier = {
        .policy = policy, .copy = copy, .column = NO_COLUMN, .overridden = MAP_OF(struct map_item)};
    struct csv_reader reader = {is_heading, take_row, &copier};
    int code = csv_rows_read(path, &reader, err);

    copier.width = 0;
    copier.takes_digests = true;
    if (code == 0 && copier.column != NO_COLUMN &&
        customers_rows(&policy->customers, copier.secrets[copier.column])->has_digests)
        code = csv_rows_read(path, &reader, err);
    map_clear(&copier.overridden);
    return code == -ENOMSG ? fail(err, code, "%s has lost its header", path) : code;
}
