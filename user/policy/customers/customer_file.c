#include "policy/customers/customer_file.h"

#include <sys/param.h>

#include "base/json.h"
#include "base/memory_limit.h"
#include "base/scan.h"
#include "base/secret.h"
#include "policy/customers/csv_rows.h"
#include "policy/requests/canonical.h"

#define NO_COLUMN SIZE_MAX
#define MAX_CELL_BYTES ((size_t)256 << 20)

enum { ROWS_PER_MEMORY_CHECK = 32768 };

struct file {
    const char *path;
    const struct slots *slots;
    struct tiers *tiers;
    struct customers *customers;
    size_t width;                /* of the header; 0 until it is read */
    size_t positions[MAX_SLOTS]; /* each slot's column, or NO_COLUMN */
    bool holds_digests;
    size_t cells_used, cells_room;
    size_t rows;
};

static bool heads_digests(const struct file *file, const char *cell)
{
    return keyword_equal(cell,
                         words_printf("%s_sha256", file->slots->names[file->customers->by]).text);
}

static bool is_heading(void *context, const char *cell)
{
    const struct file *file = context;

    return keyword_equal(cell, file->slots->names[file->customers->by]) ||
           heads_digests(file, cell);
}

static int slot_of_heading(struct file *file, const char *cell)
{
    if (heads_digests(file, cell)) {
        file->holds_digests = true;
        return file->customers->by;
    }
    for (int slot = 0; slot < file->slots->count; slot++)
        if (file->slots->used & SLOT_BIT(slot) && keyword_equal(cell, file->slots->names[slot]))
            return slot;
    return NO_SLOT;
}

static int take_header(struct file *file, const struct csv_row *row, struct error *err)
{
    struct customers *customers = file->customers;

    file->width = row->count;
    for (size_t i = 0; i < row->count; i++) {
        int slot = slot_of_heading(file, row->cells[i].data);

        if (slot == NO_SLOT)
            continue;
        if (file->positions[slot] != NO_COLUMN)
            return fail(err, -EINVAL, "two columns hold %s", file->slots->names[slot]);
        file->positions[slot] = i;
        if (slot == customers->by || slot == SLOT_TIER)
            continue;
        if (slot < FIXED_SLOTS)
            return fail(err, -EINVAL, "the column %s would replace each request's own; rename it",
                        file->slots->names[slot]);
        customers->columns[customers->column_count++] = slot;
    }
    if (file->positions[SLOT_TIER] == NO_COLUMN && customers->default_tier == NO_TIER)
        return fail(err, -EINVAL, "there is no column \"tier\", and no customers.default_tier");
    if (file->positions[SLOT_TIER] == NO_COLUMN && row->count > 1 && customers->column_count == 0)
        return fail(err, -EINVAL,
                    "there is no column \"tier\", and the policy uses none of the others");
    customers->file_lacks_tiers = file->positions[SLOT_TIER] == NO_COLUMN;
    return 0;
}

static struct text cell_of(const struct file *file, const struct csv_row *row, int slot)
{
    return file->positions[slot] < row->count ? row->cells[file->positions[slot]] : TEXT("");
}

static int read_tier(struct file *file, const struct csv_row *row, struct error *err)
{
    struct text name = cell_of(file, row, SLOT_TIER);

    if (name.length > 0)
        return tiers_obtain(file->tiers, name, file->path, row->line, err);
    if (file->customers->default_tier == NO_TIER)
        return fail(err, -EINVAL, "the tier is empty, and there is no customers.default_tier");
    return file->customers->default_tier;
}

/* Else a key would become a tier, and anyone who sent the tier's name would be that customer. */
static int check_order(const struct file *file, const struct csv_row *row, struct error *err)
{
    struct text tier = cell_of(file, row, SLOT_TIER),
                name = cell_of(file, row, file->customers->by);

    if (tier.length == 0 || tiers_find(file->tiers, tier) != NO_TIER)
        return 0;
    if (tiers_find(file->tiers, name) == NO_TIER ||
        !(file->tiers->may_hold_keys || looks_secret(tier)))
        return 0;
    return fail(err, -EINVAL, "the cells for %s and tier seem to be swapped",
                file->slots->names[file->customers->by]);
}

static uint64_t non_ascii_bytes(uint64_t word)
{
    return word & EACH_BYTE(0x80);
}

/* In any other encoding, a name would never equal what a request carries. */
static int check_encoding(struct text cell, struct error *err)
{
    const char *end = cell.data + cell.length;
    bool is_ascii = scan_until(cell.data, end, non_ascii_bytes) == end;
    AUTO_JSON *checked = is_ascii ? json_true() : json_stringn(cell.data, cell.length);

    return checked ? 0 : fail(err, -EINVAL, "this is not UTF-8; save the file as \"CSV UTF-8\"");
}

static int store_cells(struct file *file, const struct csv_row *row, struct error *err)
{
    struct customers *customers = file->customers;

    for (int i = 0; i < customers->column_count; i++) {
        int slot = customers->columns[i];
        enum form form = file->slots->forms[slot];
        struct text cell = cell_of(file, row, slot);
        AUTO_FREE char *buffer =
            form == FORM_PLAIN ? NULL : xcalloc(cell.length + CANONICAL_SLACK, 1);
        struct text value = canonical_value(cell, form, buffer);
        size_t needed = file->cells_used + value.length + 1;

        TRY(check_encoding(value, err));
        if (needed > MAX_CELL_BYTES)
            return fail(err, -EFBIG, "the columns that the policy uses can hold at most %s",
                        size_words(MAX_CELL_BYTES).text);
        if (needed > file->cells_room) {
            file->cells_room = MIN(2 * needed, MAX_CELL_BYTES);
            TRY(memory_check_available(file->cells_room - file->cells_used, err));
            customers->cells = xreallocarray(customers->cells, file->cells_room, 1);
        }
        *(char *)mempcpy(customers->cells + file->cells_used, value.data, value.length) = '\0';
        file->cells_used = needed;
    }
    return 0;
}

/* A row may come twice, as long as it says the same. */
static int check_repeat(struct file *file, const struct customer *earlier,
                        const struct customer *again, struct error *err)
{
    const char *cells = file->customers->cells;
    size_t length = file->cells_used - again->cells;

    if (earlier->tier != again->tier ||
        (length > 0 && memcmp(cells + earlier->cells, cells + again->cells, length) != 0))
        return fail(err, -EINVAL, "this customer is also on line %u, with other values",
                    earlier->item.tag);
    file->cells_used = again->cells;
    return 0;
}

static int take_customer(struct file *file, const struct csv_row *row, struct error *err)
{
    struct customers *customers = file->customers;
    struct written_customer written;
    int tier = read_tier(file, row, err);

    TRY(tier);
    TRY(check_encoding(cell_of(file, row, customers->by), err));
    TRY(customer_name_parse(customers->by, customers->form, cell_of(file, row, customers->by),
                            &written, err));
    if (file->holds_digests && !written.is_digest)
        return fail(err, -EINVAL, "a SHA-256 digest is 64 hex digits");

    struct customer customer = {.tier = (uint32_t)tier, .cells = (uint32_t)file->cells_used};
    TRY(store_cells(file, row, err));

    const struct customer *earlier = customer_map_find_written(&customers->listed, &written);
    if (earlier) {
        TRY(check_repeat(file, earlier, &customer, err));
        customer.cells = earlier->cells;
    }
    customers->count += !earlier;
    for (int i = file->holds_digests ? written.count - 1 : 0; i < written.count; i++) {
        struct customer *listed = map_obtain(&customers->listed.map, written.ids[i]);

        listed->item.tag = listed->item.tag ?: (uint32_t)row->line;
        listed->tier = customer.tier;
        listed->cells = customer.cells;
    }
    customers->listed.has_digests |= written.is_digest;
    return 0;
}

static int take_row(void *context, const struct csv_row *row, struct error *err)
{
    struct file *file = context;

    if (file->width == 0)
        return take_header(file, row, err);
    if (row->cells[0].data[0] == '#' && row->count == 1 && file->width > 1)
        return 0;
    if (row->count > file->width)
        return fail(err, -EINVAL, "this row has %zu cells and the header has %zu", row->count,
                    file->width);
    /* Exports that were joined end to end repeat their header. */
    if (keyword_equal(cell_of(file, row, SLOT_TIER).data, "tier") &&
        is_heading(file, cell_of(file, row, file->customers->by).data))
        return 0;
    TRY(check_order(file, row, err));
    if (++file->rows % ROWS_PER_MEMORY_CHECK == 0)
        TRY(memory_check_available(map_next_growth(&file->customers->listed.map), err));
    return take_customer(file, row, err);
}

int customer_file_read(const char *path, const struct slots *slots, struct tiers *tiers,
                       struct customers *customers, struct error *err)
{
    struct file file = {.path = path, .slots = slots, .tiers = tiers, .customers = customers};

    for (int slot = 0; slot < MAX_SLOTS; slot++)
        file.positions[slot] = NO_COLUMN;

    int code = csv_rows_read(path, &(struct csv_reader){is_heading, take_row, &file}, err);
    if (code == -ENOMSG)
        return fail(err, -EINVAL, "%s needs a header row with the column \"%s\", as in: %s,tier",
                    path, slots->names[customers->by], slots->names[customers->by]);
    return code;
}
