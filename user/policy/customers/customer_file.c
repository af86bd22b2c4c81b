#include "policy/customers/customer_file.h"

#include <sys/param.h>

#include "base/json.h"
#include "base/memory_limit.h"
#include "base/scan.h"
#include "base/secret.h"
#include "policy/customers/csv_rows.h"
#include "policy/requests/canonical.h"

#define MAX_CELL_BYTES ((size_t)256 << 20)

enum { ROWS_PER_MEMORY_CHECK = 32768 };

struct file {
    const char *path;
    const struct slots *slots;
    struct tiers *tiers;
    struct customers *customers;
    size_t width;                /* of the header; 0 until it is read */
    size_t positions[MAX_SLOTS]; /* each slot's column, or NO_COLUMN */
    slot_set digests;            /* the columns that hold only digests */
    size_t cells_used, cells_room;
    size_t rows;
};

int customer_file_heading(const struct customers *customers, const struct slots *slots,
                          const char *cell)
{
    for (slot_set naming = customers->naming; naming; naming &= naming - 1) {
        int slot = __builtin_ctzll(naming);

        if (keyword_equal(cell, slots->names[slot]) ||
            keyword_equal(cell, words_printf("%s_sha256", slots->names[slot]).text))
            return slot;
    }
    return NO_SLOT;
}

static bool is_heading(void *context, const char *cell)
{
    const struct file *file = context;

    return customer_file_heading(file->customers, file->slots, cell) != NO_SLOT;
}

static int slot_of_heading(struct file *file, const char *cell)
{
    int naming = customer_file_heading(file->customers, file->slots, cell);

    if (naming != NO_SLOT && !keyword_equal(cell, file->slots->names[naming]))
        file->digests |= SLOT_BIT(naming);
    for (int slot = 0; slot < file->slots->count && naming == NO_SLOT; slot++)
        if (file->slots->used & SLOT_BIT(slot) && keyword_equal(cell, file->slots->names[slot]))
            return slot;
    return naming;
}

/* Whether a column that names a customer or a member is also given to the row's other members. */
static bool is_passed_on(const struct file *file, int slot)
{
    return file->customers->member_kinds && slot >= FIXED_SLOTS &&
           !((file->slots->secret | file->digests) & SLOT_BIT(slot));
}

static int check_header(struct file *file, struct error *err)
{
    struct customers *customers = file->customers;

    if (customers->member_kinds &&
        (file->positions[customers->by] == NO_COLUMN || file->digests & SLOT_BIT(customers->by)))
        return fail(err, -EINVAL, "there is no column \"%s\", for each row's account",
                    file->slots->names[customers->by]);
    if (customers->member_kinds || file->positions[SLOT_TIER] != NO_COLUMN)
        return 0;
    if (customers->default_tier == NO_TIER)
        return fail(err, -EINVAL, "there is no column \"tier\", and no customers.default_tier");
    if (file->width > 1 && customers->column_count == 0)
        return fail(err, -EINVAL,
                    "there is no column \"tier\", and the policy uses none of the others");
    customers->file_lacks_tiers = true;
    return 0;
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
        if (slot == SLOT_TIER || (customers->naming & SLOT_BIT(slot) && !is_passed_on(file, slot)))
            continue;
        if (slot < FIXED_SLOTS)
            return fail(err, -EINVAL, "the column %s would replace each request's own; rename it",
                        file->slots->names[slot]);
        customers->columns[customers->column_count++] = slot;
    }
    return check_header(file, err);
}

static struct text cell_of(const struct file *file, const struct csv_row *row, int slot)
{
    return file->positions[slot] < row->count ? row->cells[file->positions[slot]] : TEXT("");
}

/* An account's tier can come from another row, or from the admin API. */
static int read_tier(struct file *file, const struct csv_row *row, int *tier, struct error *err)
{
    struct text name = cell_of(file, row, SLOT_TIER);

    if (name.length > 0)
        return *tier = tiers_obtain(file->tiers, name, file->path, row->line, err);
    *tier = file->customers->member_kinds ? NO_TIER : file->customers->default_tier;
    if (*tier == NO_TIER && !file->customers->member_kinds)
        return fail(err, -EINVAL, "the tier is empty, and there is no customers.default_tier");
    return 0;
}

/* Else a key would become a tier, and anyone who sent the tier's name would be that customer. */
static int check_order(const struct file *file, const struct csv_row *row, int slot,
                       struct error *err)
{
    struct text tier = cell_of(file, row, SLOT_TIER), name = cell_of(file, row, slot);

    if (tier.length == 0 || tiers_find(file->tiers, tier) != NO_TIER)
        return 0;
    if (tiers_find(file->tiers, name) == NO_TIER ||
        !(file->tiers->may_hold_keys || looks_secret(tier)))
        return 0;
    return fail(err, -EINVAL, "the cells for %s and tier seem to be swapped",
                file->slots->names[slot]);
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
static int check_repeat(const struct file *file, int slot, const struct customer *earlier,
                        const struct customer *again, struct error *err)
{
    const struct customers *customers = file->customers;
    size_t length = file->cells_used - again->cells;

    if (earlier->tier != again->tier ||
        (length > 0 &&
         memcmp(customers->cells + earlier->cells, customers->cells + again->cells, length) != 0))
        return fail(err, -EINVAL, "this %s is also on line %u, with other values",
                    customers->member_kinds ? file->slots->names[slot] : "customer",
                    earlier->item.tag);
    return 0;
}

/* Lists the name in this slot's column, with the row's cells. Returns whether it is new. */
static int list_name(struct file *file, const struct csv_row *row, int slot,
                     struct customer customer, struct customer_map *names, struct error *err)
{
    bool holds_digests = file->digests & SLOT_BIT(slot);
    struct text name = cell_of(file, row, slot);
    struct written_customer written;

    TRY(check_encoding(name, err));
    TRY(customer_name_parse(slot, file->slots->forms[slot], name, &written, err));
    if (holds_digests && !written.is_digest)
        return fail(err, -EINVAL, "a SHA-256 digest is 64 hex digits");

    const struct customer *earlier = customer_map_find_written(names, &written);
    if (earlier) {
        TRY(check_repeat(file, slot, earlier, &customer, err));
        customer.cells = earlier->cells;
    }
    for (int i = holds_digests ? written.count - 1 : 0; i < written.count; i++) {
        struct customer *listed = map_obtain(&names->map, written.ids[i]);

        listed->item.tag = listed->item.tag ?: (uint32_t)row->line;
        listed->tier = customer.tier;
        listed->cells = customer.cells;
    }
    names->has_digests |= written.is_digest;
    return !earlier;
}

/* `row_says` has NO_CELLS if the row's cells are its members'. */
static int list_account(struct file *file, const struct csv_row *row, struct customer row_says,
                        struct error *err)
{
    struct customers *customers = file->customers;
    const char *column = file->slots->names[customers->by];
    char buffer[MAX_CUSTOMER_NAME + CANONICAL_SLACK];
    struct text name = cell_of(file, row, customers->by);
    struct written_customer unused;

    if (name.length == 0)
        return fail(err, -EINVAL, "the %s is empty, and every row needs its account", column);
    TRY(customer_name_parse(customers->by, customers->form, name, &unused, err));

    struct customer *account =
        map_obtain(&customers->listed.map,
                   customer_id_of(canonical_value(name, customers->form, buffer)).plain);
    if (account->item.tag == 0) {
        *account = (struct customer){account->item, NO_TIER, NO_CELLS};
        account->item.tag = (uint32_t)row->line;
        customers->count++;
    }
    if (row_says.tier != NO_TIER && account->tier != NO_TIER && row_says.tier != account->tier)
        return fail(err, -EINVAL, "this %s has the tier %s on line %u, and an account has only one",
                    column, tiers_show(file->tiers, (size_t)account->tier).text, account->item.tag);
    if (account->tier == NO_TIER && row_says.tier != NO_TIER) {
        account->tier = row_says.tier;
        account->item.tag = (uint32_t)row->line;
    }
    row_says.tier = account->tier;
    if (row_says.cells != NO_CELLS && account->cells != NO_CELLS)
        return check_repeat(file, customers->by, account, &row_says, err);
    account->cells = MIN(account->cells, row_says.cells);
    return 0;
}

static int list_members(struct file *file, const struct csv_row *row, struct customer row_says,
                        struct error *err)
{
    struct customers *customers = file->customers;
    struct customer member = {.tier = NO_TIER, .cells = row_says.cells};

    for (int i = 0; i < customers->member_kinds; i++) {
        struct member_kind *members = &customers->members[i];
        int is_new;

        if (cell_of(file, row, members->slot).length == 0)
            continue;
        TRY(is_new = list_name(file, row, members->slot, member, &members->listed, err));
        customers->member_count += (size_t)is_new;
        row_says.cells = NO_CELLS;
    }
    return list_account(file, row, row_says, err);
}

static int take_customer(struct file *file, const struct csv_row *row, struct error *err)
{
    struct customers *customers = file->customers;
    struct customer customer = {.cells = (uint32_t)file->cells_used};
    int is_new;

    for (slot_set naming = customers->naming; naming; naming &= naming - 1)
        TRY(check_order(file, row, __builtin_ctzll(naming), err));
    TRY(read_tier(file, row, &customer.tier, err));
    TRY(store_cells(file, row, err));
    if (customers->member_kinds)
        return list_members(file, row, customer, err);
    TRY(is_new = list_name(file, row, customers->by, customer, &customers->listed, err));
    customers->count += (size_t)is_new;
    if (!is_new)
        file->cells_used = customer.cells;
    return 0;
}

static size_t next_growth(const struct customers *customers)
{
    size_t bytes = map_next_growth(&customers->listed.map);

    for (int i = 0; i < customers->member_kinds; i++)
        bytes += map_next_growth(&customers->members[i].listed.map);
    return bytes;
}

/* As exports do that were joined end to end. */
static bool repeats_header(struct file *file, const struct csv_row *row)
{
    const struct customers *customers = file->customers;

    if (customers->member_kinds && file->positions[SLOT_TIER] == NO_COLUMN)
        return keyword_equal(cell_of(file, row, customers->by).data,
                             file->slots->names[customers->by]);
    return keyword_equal(cell_of(file, row, SLOT_TIER).data, "tier") &&
           is_heading(file, cell_of(file, row, customers->by).data);
}

static int take_row(void *context, const struct csv_row *row, struct error *err)
{
    struct file *file = context;

    if (file->width == 0)
        return take_header(file, row, err);
    if (csv_row_is_comment(row, file->width))
        return 0;
    if (row->count > file->width)
        return fail(err, -EINVAL, "this row has %zu cells and the header has %zu", row->count,
                    file->width);
    if (repeats_header(file, row))
        return 0;
    if (++file->rows % ROWS_PER_MEMORY_CHECK == 0)
        TRY(memory_check_available(next_growth(file->customers), err));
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
