#include "policy/customers/customer_section.h"

#include <sys/param.h>

#include "policy/addresses/address_lists.h"
#include "policy/customers/customer_file.h"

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
                                               customer_id_of(text_of(cell)).plain))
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
    if (path) {
        struct data_file *data = data_files_add(&node->lists->files, NULL, path);

        TRY(node_locate(file, customer_file_read(data->path, slots, tiers, customers, err), err));
        data->entries = MAX(customers->count, customers->member_count);
        find_shared(keys, slots, customers);
    }
    TRY(read_named(named, slots, tiers, customers, err));
    return add_only_tier(account, tiers, customers, err);
}
