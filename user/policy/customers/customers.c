#include "policy/customers/customers.h"

#include "policy/addresses/address_lists.h"
#include "policy/customers/customer_file.h"

int customers_read_key(const struct customers *customers, const struct node *key,
                       const struct customer_map *earlier, struct written_customer *written,
                       struct error *err)
{
    TRY(node_locate(
        key, customer_name_parse(customers->by, customers->form, text_of(key->text), written, err),
        err));
    if (customer_map_find_written(earlier, written))
        return node_fail(key, err,
                         "duplicate key: this customer is also given in another spelling");
    return 0;
}

static int read_by(const struct node *section, const struct node *node, struct slots *slots,
                   struct customers *customers, struct error *err)
{
    struct node user = *section;

    user.kind = NODE_TEXT;
    user.text = "user";
    node = node ?: &user;
    TRY(slots_use(slots, node, &customers->by, err));
    customers->form = slots->forms[customers->by];
    if (customers->by < FIXED_SLOTS && customers->by != SLOT_HOST)
        return node_fail(node, err, "%s cannot name a customer; use it in a limit's match instead",
                         slots->names[customers->by]);
    return 0;
}

static int read_named(const struct node *node, struct tiers *tiers, struct customers *customers,
                      struct error *err)
{
    if (!node || node->kind == NODE_EMPTY)
        return 0;
    if (node->kind != NODE_MAP)
        return node_fail(node, err, "expected customers and their tiers, such as {alice: premium}");
    for (size_t i = 0; i < node->count; i++) {
        struct written_customer written;
        int tier = tiers_read(tiers, node->items[i], err);

        TRY(tier);
        TRY(customers_read_key(customers, node->keys[i], &customers->named, &written, err));
        customers->count += !map_find(&customers->listed.map, written.ids[0]);
        customers->named.has_digests |= written.is_digest;
        for (int j = 0; j < written.count; j++) {
            struct customer *customer = map_obtain(&customers->named.map, written.ids[j]);
            customer->tier = (uint32_t)tier;
        }
    }
    return 0;
}

int customers_read(const struct node *node, struct slots *slots, struct tiers *tiers,
                   struct customers *customers, struct error *err)
{
    const struct node *by, *named, *file, *default_tier;
    AUTO_FREE char *path = NULL;

    *customers = (struct customers){.by = NO_SLOT,
                                    .default_tier = NO_TIER,
                                    .listed.map = MAP_OF(struct customer),
                                    .named.map = MAP_OF(struct customer)};
    if (!node || node->kind == NODE_EMPTY)
        return 0;
    TRY(node_fields(node, err, {"by", &by}, {"tiers", &named}, {"file", &file},
                    {"default_tier", &default_tier}));
    TRY(read_by(node, by, slots, customers, err));
    tiers->may_hold_keys = slots->secret & SLOT_BIT(customers->by);
    if (default_tier)
        TRY(customers->default_tier = tiers_read(tiers, default_tier, err));
    TRY(node_path(file, &path, err));
    customers->has_file = path != NULL;
    if (path) {
        struct data_file *data = data_files_add(&node->lists->files, NULL, path);

        TRY(node_locate(file, customer_file_read(data->path, slots, tiers, customers, err), err));
        data->entries = customers->count;
    }
    return read_named(named, tiers, customers, err);
}

void customers_clear(struct customers *customers)
{
    map_clear(&customers->listed.map);
    map_clear(&customers->named.map);
    free(customers->cells);
}
