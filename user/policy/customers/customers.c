#include "policy/customers/customers.h"

#include <sys/param.h>

#include "policy/addresses/address_lists.h"
#include "policy/customers/customer_file.h"
#include "policy/requests/canonical.h"

static uint64_t id_of_value(struct text value)
{
    return customer_id_of(value).plain;
}

/* The slot under which the file has this name, if that is not as a customer; or NO_SLOT. */
static int slot_of_other(const struct customers *customers, const struct slots *slots,
                         struct text name)
{
    AUTO_FREE char *buffer = xcalloc(name.length + CANONICAL_SLACK, 1);

    for (int i = 0; i < customers->member_kinds; i++) {
        const struct member_kind *members = &customers->members[i];
        struct customer_id id =
            customer_id_written(canonical_value(name, slots->forms[members->slot], buffer));

        if (customer_map_find(&members->listed, &id))
            return members->slot;
    }
    for (slot_set shared = customers->shared; shared; shared &= shared - 1) {
        int slot = __builtin_ctzll(shared);
        const struct map_item *value =
            map_find(&customers->shared_values,
                     id_of_value(canonical_value(name, slots->forms[slot], buffer)));

        if (value)
            return (int)value->tag;
    }
    return NO_SLOT;
}

int customers_check_name(const struct customers *customers, const struct slots *slots,
                         struct text name, struct error *err)
{
    if (!customers->member_kinds && !customers->shared)
        return 0;

    AUTO_FREE char *buffer = xcalloc(name.length + CANONICAL_SLACK, 1);
    struct customer_id id = customer_id_written(canonical_value(name, customers->form, buffer));
    int slot = customer_map_find(&customers->listed, &id) ? NO_SLOT
                                                          : slot_of_other(customers, slots, name);
    if (slot == NO_SLOT)
        return 0;

    struct words shown = slots_show(slots, slot, name);
    const char *column = slots->names[slot], *by = slots->names[customers->by];
    if (customers->member_kinds)
        return fail(err, -EINVAL,
                    "the file has %s under %s, and plans belong to accounts; name its %s instead",
                    shown.text, column, by);
    return fail(err, -EINVAL,
                "the file has %s under %s, but plans belong to each %s; add \"account: %s\" to "
                "customers",
                shown.text, column, by, column);
}

int customers_read_key(const struct customers *customers, const struct slots *slots,
                       const struct node *key, const struct customer_map *earlier,
                       struct written_customer *written, struct error *err)
{
    struct text name = text_of(key->text);

    TRY(node_locate(key, customer_name_parse(customers->by, customers->form, name, written, err),
                    err));
    TRY(node_locate(key, customers_check_name(customers, slots, name, err), err));
    if (customer_map_find_written(earlier, written))
        return node_fail(key, err,
                         "duplicate key: this customer is also given in another spelling");
    return 0;
}

static int read_account(const struct node *node, struct slots *slots, struct customers *customers,
                        struct error *err)
{
    if (!node)
        return 0;
    TRY(slots_use(slots, node, &customers->by, err));
    if (customers->by < FIXED_SLOTS)
        return node_fail(node, err, "%s cannot name an account", slots->names[customers->by]);
    if (slots->secret & SLOT_BIT(customers->by))
        return node_fail(node, err, "%s is secret, and an account's name goes on invoices",
                         slots->names[customers->by]);
    return 0;
}

static int read_one_by(const struct node *node, bool has_account, struct slots *slots,
                       struct customers *customers, struct error *err)
{
    int slot;

    TRY(slots_use(slots, node, &slot, err));
    if (slot < FIXED_SLOTS && slot != SLOT_HOST)
        return node_fail(node, err, "%s cannot name a customer; use it in a limit's match instead",
                         slots->names[slot]);
    if (customers->naming & SLOT_BIT(slot))
        return node_fail(node, err, "%s is given twice", slots->names[slot]);
    customers->naming |= SLOT_BIT(slot);
    if (!has_account)
        customers->by = slot;
    else if (slot != customers->by)
        customers->members[customers->member_kinds++] =
            (struct member_kind){slot, {.map = MAP_OF(struct customer)}};
    return 0;
}

static int read_by(const struct node *section, const struct node *node, const struct node *account,
                   struct slots *slots, struct customers *customers, struct error *err)
{
    struct node user = *section;

    user.kind = NODE_TEXT;
    user.text = "user";
    node = node ?: &user;
    if (node_length(node) == 0 || node_length(node) > MAX_MEMBER_KINDS)
        return node_fail(node, err, "give 1 to %d attributes", MAX_MEMBER_KINDS);
    /* In one list of names, each user's name would be a valid API key. */
    if (node_length(node) > 1 && !account)
        return node_fail(node, err,
                         "with several attributes, say whose plan they share, as in \"account: "
                         "org\"");
    TRY(read_account(account, slots, customers, err));
    for (size_t i = 0; i < node_length(node); i++)
        TRY(read_one_by(node_item(node, i), account, slots, customers, err));
    customers->naming |= SLOT_BIT(customers->by);
    customers->form = slots->forms[customers->by];
    return 0;
}

static void find_shared(struct limit_keys keys, const struct slots *slots,
                        struct customers *customers)
{
    slot_set keyed = 0;

    for (size_t i = 0; i < keys.count && !customers->member_kinds; i++)
        keyed |= keys.items[i] & customers->naming ? 0 : keys.items[i];
    for (int i = 0; i < customers->column_count; i++)
        customers->shared |= keyed & SLOT_BIT(customers->columns[i]);
    if (!customers->shared)
        return;
    customers->needs_row = slots->secret & customers->naming;
    MAP_FOREACH (const struct customer *, customer, &customers->listed.map) {
        const char *cell = customers->cells + customer->cells;

        for (int i = 0; i < customers->column_count; i++, cell += strlen(cell) + 1)
            if (*cell && customers->shared & SLOT_BIT(customers->columns[i]))
                ((struct map_item *)map_obtain(&customers->shared_values,
                                               id_of_value(text_of(cell))))
                    ->tag = (uint32_t)customers->columns[i];
    }
}

static int read_named(const struct node *node, const struct slots *slots, struct tiers *tiers,
                      struct customers *customers, struct error *err)
{
    if (!node || node->kind == NODE_EMPTY)
        return 0;
    if (node->kind != NODE_MAP)
        return node_fail(node, err, "expected customers and their tiers, such as {alice: premium}");
    for (size_t i = 0; i < node->count; i++) {
        struct written_customer written;
        int tier = tiers_read(tiers, node->items[i], err);

        TRY(tier);
        TRY(customers_read_key(customers, slots, node->keys[i], &customers->named, &written, err));
        customers->count += !map_find(&customers->listed.map, written.ids[0]);
        customers->named.has_digests |= written.is_digest;
        for (int j = 0; j < written.count; j++) {
            struct customer *customer = map_obtain(&customers->named.map, written.ids[j]);
            customer->tier = tier;
        }
    }
    return 0;
}

/* Or no account could be given a tier, and all would share the allowance of the anonymous. */
static int add_only_tier(const struct node *account, struct tiers *tiers,
                         struct customers *customers, struct error *err)
{
    customers->has_only_tier = account && tiers->count == 1 && customers->default_tier == NO_TIER;
    if (customers->has_only_tier)
        TRY(customers->default_tier =
                tiers_obtain(tiers, TEXT("default"), account->file, account->line, err));
    return 0;
}

int customers_read(const struct node *node, struct limit_keys keys, struct slots *slots,
                   struct tiers *tiers, struct customers *customers, struct error *err)
{
    const struct node *by, *account, *named, *file, *default_tier;
    AUTO_FREE char *path = NULL;

    *customers = (struct customers){.by = NO_SLOT,
                                    .default_tier = NO_TIER,
                                    .listed.map = MAP_OF(struct customer),
                                    .named.map = MAP_OF(struct customer),
                                    .shared_values = MAP_OF(struct map_item)};
    if (!node || node->kind == NODE_EMPTY)
        return 0;
    TRY(node_fields(node, err, {"by", &by}, {"account", &account}, {"tiers", &named},
                    {"file", &file}, {"default_tier", &default_tier}));
    TRY(read_by(node, by, account, slots, customers, err));
    tiers->may_hold_keys = slots->secret & customers->naming;
    if (default_tier)
        TRY(customers->default_tier = tiers_read(tiers, default_tier, err));
    TRY(node_path(file, &path, err));
    customers->has_file = path != NULL;
    if (path) {
        struct data_file *data = data_files_add(&node->lists->files, NULL, path);

        TRY(node_locate(file, customer_file_read(data->path, slots, tiers, customers, err), err));
        data->entries = MAX(customers->count, customers->member_count);
        find_shared(keys, slots, customers);
    }
    TRY(read_named(named, slots, tiers, customers, err));
    return add_only_tier(account, tiers, customers, err);
}

void customers_clear(struct customers *customers)
{
    map_clear(&customers->listed.map);
    map_clear(&customers->named.map);
    for (int i = 0; i < customers->member_kinds; i++)
        map_clear(&customers->members[i].listed.map);
    map_clear(&customers->shared_values);
    free(customers->cells);
}
