#include "engine/identify.h"

/* Longer names of members are not spelt out in that of their own account. */
enum { MAX_SPELT_NAME = 128 };

/* Each of these leaves alone what is `fixed`, and returns what it has set. */

static slot_set add_columns(struct values *values, const struct customers *customers,
                            const struct customer *row, slot_set fixed)
{
    size_t at = row->cells;
    slot_set added = 0;

    for (int i = 0; i < customers->column_count && row->cells != NO_CELLS; i++) {
        struct text cell = text_of(customers->cells + at);
        int slot = customers->columns[i];

        if (cell.length > 0 && !(fixed & SLOT_BIT(slot))) {
            values->texts[slot] = cell;
            added |= SLOT_BIT(slot);
        }
        at += cell.length + 1;
    }
    values->present |= added;
    return added;
}

/* They were put in canonical form under the policy of their time, which a reload may have changed.
 */
static slot_set add_attributes(struct subject *subject, const struct customer_terms *terms,
                               slot_set fixed)
{
    const struct slots *slots = subject->slots;
    struct text name, value;
    slot_set added = 0;

    for (const char *rest = terms->attributes; customer_terms_next(&rest, &name, &value);) {
        int slot = slots_find_among(slots, slots->used & ~fixed, name);

        if (slot < FIXED_SLOTS)
            continue;
        if (slots->forms[slot] != FORM_PLAIN)
            value =
                canonical_value(value, slots->forms[slot],
                                buffer_room(&subject->forms[slot], value.length + CANONICAL_SLACK));
        subject->values.texts[slot] = value;
        added |= SLOT_BIT(slot);
    }
    subject->values.present |= added;
    return added;
}

/* What the API says outweighs the file, and the file outweighs the request. */
static slot_set add_known(struct subject *subject, const struct customers *customers,
                          const struct customer *row, const struct customer_record *record,
                          slot_set fixed)
{
    if (record && record->terms)
        fixed |= add_attributes(subject, record->terms, fixed);
    return row ? fixed | add_columns(&subject->values, customers, row, fixed) : fixed;
}

/* Or all that belong to no account would share one's quota. It is named like "user:ann". */
static void give_own_account(struct subject *subject, const struct customers *customers, int slot)
{
    struct text name = subject->values.texts[slot];
    struct buffer *account = &subject->forms[customers->by];
    struct words digest;

    if (subject->slots->secret & SLOT_BIT(slot) || name.length > MAX_SPELT_NAME) {
        digest = customer_digest_words(name);
        name = text_of(digest.text);
    }
    buffer_add_string(account, subject->slots->names[slot]);
    buffer_add(account, ":", 1);
    buffer_add(account, name.data, name.length);
    subject->values.texts[customers->by] =
        (struct text){account->data, EXCHANGE(account->length, 0)};
    subject->values.present |= SLOT_BIT(customers->by);
}

/* The first member that is listed gives the account. Returns the slots that it has set. */
NEVER_INLINE slot_set find_account(struct subject *subject, const struct customers *customers,
                                   const struct customer_records *records)
{
    struct values *values = &subject->values;
    bool takes_any = (customers->default_tier != NO_TIER && !customers->has_only_tier) ||
                     values->present & SLOT_BIT(SLOT_TIER);
    slot_set fixed = 0, invented = 0;
    int first = NO_SLOT;

    for (const struct member_kind *members = customers->members;
         members < customers->members + customers->member_kinds; members++) {
        slot_set bit = SLOT_BIT(members->slot);

        if (!(values->present & bit & ~fixed))
            continue;

        struct customer_id id = customer_id_of(values->texts[members->slot]);
        const struct customer *row = customer_map_find(&members->listed, &id);
        const struct customer_record *record = customer_records_find(records, members->slot, &id);
        bool is_listed = row || (record && record->terms);

        if (!is_listed && !takes_any && subject->slots->secret & bit)
            invented |= bit;
        else if (first == NO_SLOT)
            first = members->slot;
        if (is_listed && !fixed)
            fixed = add_known(subject, customers, row, record, bit);
    }
    /* A key that was revoked gains nothing by naming its account. */
    values->present &= ~(invented && first == NO_SLOT ? customers->naming : invented);
    if (first != NO_SLOT && !(values->present & SLOT_BIT(customers->by)))
        give_own_account(subject, customers, first);
    subject->has_customer = values->present & SLOT_BIT(customers->by);
    if (subject->has_customer)
        subject->customer = customer_id_of(values->texts[customers->by]);
    return fixed;
}

bool customer_has_row(const struct customers *customers, struct customer_id *id,
                      const struct customer_record *record)
{
    return (record && record->terms && *record->terms->attributes) ||
           customer_map_find(&customers->listed, id) || customer_map_find(&customers->named, id);
}

ALWAYS_INLINE int tier_of(const struct customers *customers, const struct customer_changes *changes,
                          struct customer_id *id, const struct customer *row,
                          const struct customer_record *record)
{
    int changed = tier_changes_find(&changes->tiers, id);

    if (changed != NO_TIER &&
        (row || !customers->needs_row || customer_has_row(customers, id, record)))
        return changed;
    row = customer_map_find(&customers->named, id) ?: row;
    return row ? row->tier : NO_TIER;
}

int customer_listed_tier(const struct customers *customers, const struct customer_changes *changes,
                         struct customer_id *id, const struct customer_record *record)
{
    return tier_of(customers, changes, id, customer_map_find(&customers->listed, id), record);
}

/* NO_TIER for a customer who has none. */
static int find_customer(struct subject *subject, const struct customers *customers,
                         const struct customer_changes *changes, slot_set fixed)
{
    struct customer_id *id = &subject->customer;
    const struct customer *row = customer_map_find(&customers->listed, id);
    const struct customer_record *record = subject->record =
        customer_records_find(&changes->records, customers->by, id);
    int tier = tier_of(customers, changes, id, row, record);

    if (record || (row && customers->column_count > 0))
        add_known(subject, customers, row, record, fixed | customers->naming);
    subject->is_listed = tier != NO_TIER || row || record;
    return tier != NO_TIER ? tier : customers->default_tier;
}

int subject_find_tier(struct subject *subject, const struct request_policy *policy,
                      const struct customer_changes *changes, struct error *err)
{
    const struct customers *customers = &policy->customers;
    struct values *values = &subject->values;
    slot_set fixed =
        UNLIKELY(customers->member_kinds) ? find_account(subject, customers, &changes->records) : 0;
    int tier = TIER_ANONYMOUS;

    if (subject->has_customer)
        tier = find_customer(subject, customers, changes, fixed);
    if (values->present & SLOT_BIT(SLOT_TIER)) {
        tier = tiers_find(&policy->tiers, values->texts[SLOT_TIER]);
        if (tier == NO_TIER)
            return tiers_fail_unknown(&policy->tiers, err);
    }
    if (tier == NO_TIER) {
        /* An invented name must not buy an allowance of its own. */
        values->present &= ~customers->naming;
        subject->has_customer = subject->is_listed = false;
        subject->record = NULL;
        tier = TIER_ANONYMOUS;
    }
    subject->tier = tier;
    return 0;
}

const struct grant *customer_grant(struct customer_changes *changes, struct customer_id *id,
                                   const struct customer_record *record, int tier,
                                   const struct request_limit *limit, struct moment moment)
{
    const struct override *override = id ? customer_map_find(&limit->overrides, id) : NULL;
    const struct grant *grant = override ? &override->grant : &limit->grants[tier];

    return record ? customer_record_grant(&changes->records, record, limit, grant, moment) : grant;
}
