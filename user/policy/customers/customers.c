#include "policy/customers/customers.h"

#include "policy/requests/canonical.h"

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
                     customer_id_of(canonical_value(name, slots->forms[slot], buffer)).plain);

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

void customers_clear(struct customers *customers)
{
    map_clear(&customers->listed.map);
    map_clear(&customers->named.map);
    for (int i = 0; i < customers->member_kinds; i++)
        map_clear(&customers->members[i].listed.map);
    map_clear(&customers->shared_values);
    free(customers->cells);
}
