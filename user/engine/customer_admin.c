#include "engine/customer_admin.h"

#include "base/secret.h"
#include "engine/engine.h"
#include "engine/internal.h"
#include "engine/replica_changes.h"

static const struct request_policy *policy_of(const struct engine *engine)
{
    return &engine->policy->requests;
}

static const char *attribute_of(const struct engine *engine, int slot)
{
    return policy_of(engine)->slots.names[slot];
}

static bool is_member(const struct engine *engine, const struct customer_name *name)
{
    return name->slot != policy_of(engine)->customers.by;
}

const struct customer_record *customer_record_of(struct engine *engine, struct customer_name *name)
{
    return customer_records_find(&engine->customers.records, name->slot, &name->id);
}

static const struct customer *row_of(const struct engine *engine, struct customer_name *name)
{
    return customer_map_find(customers_rows(&policy_of(engine)->customers, name->slot), &name->id);
}

bool customer_is_in_policy(const struct engine *engine, struct customer_name *name)
{
    return row_of(engine, name) ||
           (!is_member(engine, name) &&
            customer_map_find(&policy_of(engine)->customers.named, &name->id));
}

static const char *tier_by_command(const struct engine *engine, const struct customer_name *name)
{
    return is_member(engine, name) ? NULL
                                   : tier_changes_tier(&engine->customers.tiers, name->stored);
}

static bool is_set_by_command(struct engine *engine, struct customer_name *name)
{
    const struct customer_record *record = customer_record_of(engine, name);

    return (record && record->terms) || tier_by_command(engine, name);
}

static bool is_known(struct engine *engine, struct customer_name *name)
{
    return customer_is_in_policy(engine, name) || is_set_by_command(engine, name);
}

/* The value that `fields` give to the attribute in this slot, or NULL. */
static const json_t *given_attribute(const struct engine *engine, const json_t *fields, int slot)
{
    const char *attribute;
    json_t *value;

    json_object_foreach (json_object_get(fields, "attributes"), attribute, value)
        if (slots_find(&policy_of(engine)->slots, text_of(attribute)) == slot)
            return value;
    return NULL;
}

int customer_find(struct engine *engine, const char *written, const json_t *fields,
                  struct customer_name *name, struct error *err)
{
    const struct request_policy *policy = policy_of(engine);
    const struct customers *customers = &policy->customers;
    struct text text = text_of(written);
    int slot = customer_name_take_slot(policy, &text);

    TRY(customer_name_read(policy, slot == NO_SLOT ? customers->by : slot, text, name, err));
    if (slot != NO_SLOT || !customers->member_kinds || is_known(engine, name))
        return 0;
    for (int i = 0; i < customers->member_kinds; i++)
        if (customer_name_read(policy, customers->members[i].slot, text, name, err) == 0 &&
            is_known(engine, name))
            return 0;
    slot =
        given_attribute(engine, fields, customers->by) ? customers->members[0].slot : customers->by;
    return customer_name_read(policy, slot, text, name, err);
}

int customer_check_known(struct engine *engine, struct customer_name *name, struct error *err)
{
    if (is_known(engine, name) || customer_record_of(engine, name))
        return 0;
    return fail(err, -ENOENT, "no %s is listed as %s", attribute_of(engine, name->slot),
                customer_name_words(name).text);
}

int customer_check_has_plan(struct engine *engine, const struct customer_name *name,
                            const char *field, struct error *err)
{
    if (!is_member(engine, name))
        return 0;
    return fail(err, -EINVAL, "%s: plans belong to accounts, and this names one %s; name its %s",
                field, attribute_of(engine, name->slot),
                attribute_of(engine, policy_of(engine)->customers.by));
}

static int listed_tier(struct engine *engine, struct customer_name *name)
{
    return customer_listed_tier(&policy_of(engine)->customers, &engine->customers, &name->id,
                                customer_record_of(engine, name));
}

int customer_tier(struct engine *engine, struct customer_name *name)
{
    int tier = listed_tier(engine, name);

    return tier == NO_TIER ? policy_of(engine)->customers.default_tier : tier;
}

json_t *customer_fields(struct engine *engine, struct customer_name *name)
{
    const struct customer_record *record = customer_record_of(engine, name);
    const struct change *change =
        record && record->terms ? map_find(&engine->replica.changes, record->change_id) : NULL;
    json_t *fields = (change ? json_loads(change->value, 0, NULL) : NULL) ?: json_object();
    const char *tier = tier_by_command(engine, name);

    json_object_del(fields, "v");
    if (tier)
        json_set_text(fields, "tier", tier);
    return fields;
}

/* Secrets are left out. */
static json_t *columns_json(const struct engine *engine, struct customer_name *name)
{
    const struct customers *customers = &policy_of(engine)->customers;
    const struct customer *row = row_of(engine, name);
    json_t *columns = json_object();

    if (!row || row->cells == NO_CELLS || customers->column_count == 0)
        return columns;

    const char *cell = customers->cells + row->cells;
    for (int i = 0; i < customers->column_count; i++, cell += strlen(cell) + 1) {
        int slot = customers->columns[i];

        if (*cell && slot != name->slot && !(policy_of(engine)->slots.secret & SLOT_BIT(slot)))
            json_object_set_new(columns, attribute_of(engine, slot), json_string(cell));
    }
    return columns;
}

static void describe_tier(struct engine *engine, struct customer_name *holder, json_t *result)
{
    const struct tiers *tiers = &policy_of(engine)->tiers;
    int tier = customer_tier(engine, holder);
    bool is_commanded = tier_changes_find(&engine->customers.tiers, &holder->id) == tier;

    json_object_update_new(result,
                           json_pack("{ss? ss?}", "tier",
                                     tier == NO_TIER ? NULL : tiers->items[tier].name, "tier_from",
                                     tier == NO_TIER                          ? NULL
                                     : listed_tier(engine, holder) == NO_TIER ? "default"
                                     : is_commanded                           ? "command"
                                                                              : "policy"));
}

/* A member's tier is shown under another name, so that its description can be sent back. */
static void describe_account(struct engine *engine, json_t *result)
{
    const struct request_policy *policy = policy_of(engine);
    const char *written = json_string_value(given_attribute(engine, result, policy->customers.by));
    struct customer_name account;
    struct error ignored;

    if (!written ||
        customer_name_read(policy, policy->customers.by, text_of(written), &account, &ignored) < 0)
        return;

    json_t *described = json_pack("{ss}", "id", account.stored);
    describe_tier(engine, &account, described);
    json_object_set_new(result, "account", described);
    if (customer_tier(engine, &account) == NO_TIER)
        json_set_text(result, "warning", "its account has no tier, so its requests are anonymous");
}

void customer_describe(struct engine *engine, struct customer_name *name, json_t *result)
{
    AUTO_JSON *fields = customer_fields(engine, name);
    json_t *attributes = columns_json(engine, name), *limits = json_object_get(fields, "limits");

    json_object_update(attributes, json_object_get(fields, "attributes"));
    json_object_update_new(result,
                           json_pack("{so ss so}", "id", json_of_string(name->stored), "named_by",
                                     attribute_of(engine, name->slot), "attributes", attributes));
    if (is_member(engine, name)) {
        describe_account(engine, result);
        return;
    }
    describe_tier(engine, name, result);
    json_object_set_new(result, "limits", limits ? json_incref(limits) : json_object());
    json_set_count(result, "month_starts_on", json_count_at(fields, "month_starts_on") ?: 1);
}

static int check_attribute(const struct engine *engine, const struct customer_name *name, int slot,
                           struct error *err)
{
    const struct request_policy *policy = policy_of(engine);

    if (slot == NO_SLOT || !(policy->slots.used & SLOT_BIT(slot)))
        return fail(err, -EINVAL, "the policy uses no such attribute");
    if (slot < FIXED_SLOTS)
        return fail(err, -EINVAL, "each request has its own%s",
                    slot == SLOT_TIER ? "; the field \"tier\" sets the plan" : "");
    if (policy->slots.secret & SLOT_BIT(slot))
        return fail(err, -EINVAL,
                    "it is secret, so it cannot be stored; a key is added under its "
                    "own name, with its account among its attributes");
    if (slot == name->slot)
        return fail(err, -EINVAL, "that is what %s itself is", customer_name_words(name).text);
    if (!is_member(engine, name) && policy->customers.naming & SLOT_BIT(slot))
        return fail(err, -EINVAL,
                    "a member is added as %s=NAME, with its account among its attributes",
                    attribute_of(engine, slot));
    return 0;
}

/* Copies the attributes under the policy's spelling, and in canonical form. */
static int read_attributes(const struct engine *engine, const struct customer_name *name,
                           const struct customer_terms *terms, json_t *out, struct error *err)
{
    const struct slots *slots = &policy_of(engine)->slots;
    char buffer[MAX_OWN_VALUE + CANONICAL_SLACK];
    struct text attribute, value;

    for (const char *rest = terms->attributes; customer_terms_next(&rest, &attribute, &value);) {
        struct words field = secret_safe_words(attribute.data);
        int slot = slots_find(slots, attribute);

        if (check_attribute(engine, name, slot, err) < 0)
            return fail_within(err, -EINVAL, "attributes.%s", field.text);
        value = canonical_value(value, slots->forms[slot], buffer);
        if (value.length == 0 || json_object_get(out, slots->names[slot]))
            return fail(err, -EINVAL, "attributes.%s: it is blank, or given twice", field.text);
        json_object_set_new(out, slots->names[slot], json_of_bytes(value.data, value.length));
    }
    return 0;
}

static int check_limit(const struct engine *engine, const char *name,
                       const struct customer_terms *terms, struct error *err)
{
    const struct request_policy *policy = policy_of(engine);
    const struct request_limit *limit = request_policy_find(policy, name);
    struct grant unused;

    if (!limit)
        return fail(err, -EINVAL, "the policy has no limit of this name");

    slot_set shared = limit->is_per_customer ? 0 : limit->key_slots & policy->customers.shared;
    if (shared)
        return fail(err, -EINVAL, "all with one %s share this limit; make that customers.account",
                    attribute_of(engine, __builtin_ctzll(shared)));
    return grant_make(&customer_terms_limit(terms, limit)->grant, limit, &unused, err);
}

static int check_limits(const struct engine *engine, const json_t *fields,
                        const struct customer_terms *terms, struct error *err)
{
    const char *name;
    json_t *rate;

    json_object_foreach (json_object_get(fields, "limits"), name, rate)
        if (check_limit(engine, name, terms, err) < 0)
            return fail_within(err, -EINVAL, "limits.%s", secret_safe_words(name).text);
    return 0;
}

static int check_member(struct engine *engine, struct customer_name *name, const json_t *fields,
                        struct error *err)
{
    static const char *const of_plans[] = {"tier", "limits", "month_starts_on"};
    int by = policy_of(engine)->customers.by;

    for (size_t i = 0; i < COUNT_OF(of_plans); i++)
        if (json_object_get(fields, of_plans[i]))
            return customer_check_has_plan(engine, name, of_plans[i], err);
    if (!given_attribute(engine, fields, by) && !row_of(engine, name))
        return fail(err, -EINVAL, "attributes.%s: say which account this %s belongs to",
                    attribute_of(engine, by), attribute_of(engine, name->slot));
    return 0;
}

/* The file may have the key of a digest, but nothing can tell. */
static int check_row(struct engine *engine, struct customer_name *name, bool has_row,
                     struct error *err)
{
    const struct request_policy *policy = policy_of(engine);
    const struct customers *customers = &policy->customers;

    TRY(customers_check_name(customers, &policy->slots, name->id.name, err));
    if (!customers->needs_row || has_row || is_marked_digest(name->id.name))
        return 0;

    const char *column = attribute_of(engine, __builtin_ctzll(customers->shared));
    return fail(err, -EINVAL,
                "attributes.%s: this %s is not in the file, and all without their %s would share "
                "one allowance; add it to the file, or give its %s to `rateweir customer set`",
                column, attribute_of(engine, name->slot), column, column);
}

/* `*tier` is left alone if none is given. */
static int read_tier(const struct engine *engine, const json_t *given, const char **tier,
                     struct error *err)
{
    const struct tiers *tiers = &policy_of(engine)->tiers;
    int found = tiers_find(tiers, text_of(json_string_value(given) ?: ""));

    if (given && found == NO_TIER && tiers_fail_unknown(tiers, err) < 0)
        return fail_within(err, -EINVAL, "tier");
    *tier = given ? tiers->items[found].name : *tier;
    return 0;
}

static int check_customer(struct engine *engine, struct customer_name *name, const json_t *fields,
                          struct error *err)
{
    const struct customers *customers = &policy_of(engine)->customers;
    bool has_row = true;

    for (slot_set shared = customers->shared; shared; shared &= shared - 1)
        has_row &= given_attribute(engine, fields, __builtin_ctzll(shared)) != NULL;
    TRY(check_row(engine, name, has_row || customer_is_in_policy(engine, name), err));
    if (!json_object_get(fields, "tier") && customers->default_tier == NO_TIER &&
        customers_listed_tier(customers, &name->id) == NO_TIER)
        return fail(err, -EINVAL,
                    "tier: it is missing, and the policy gives this customer none; PUT replaces "
                    "all fields, and PATCH changes some");
    return 0;
}

static void record_terms(struct engine *engine, const struct customer_name *name,
                         const json_t *terms)
{
    AUTO_FREE char *change = customer_change_name(&policy_of(engine)->slots, name, NULL);
    AUTO_FREE char *value = terms ? must(json_dumps(terms, JSON_COMPACT)) : NULL;

    replica_set_customer(engine, (struct change){.name = change,
                                                 .value = value ?: "",
                                                 .until = terms ? NEVER : 0,
                                                 .kept_until = NEVER});
}

static int check_printable(const struct customer_name *name, struct error *err)
{
    for (const char *c = name->stored; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            return fail(err, -EINVAL, "a name cannot hold a control character");
    return 0;
}

int customer_put(struct engine *engine, struct customer_name *name, const json_t *fields,
                 struct error *err)
{
    AUTO_JSON *saved =
        json_pack("{si sO* sO*}", "v", CUSTOMER_FORMAT, "limits", json_object_get(fields, "limits"),
                  "month_starts_on", json_object_get(fields, "month_starts_on"));
    AUTO_JSON *attributes = json_object();
    AUTO_FREE struct customer_terms *terms = NULL;
    const char *tier = NULL;

    TRY(check_printable(name, err));
    TRY(customer_terms_parse(fields, &terms, err));
    TRY(read_attributes(engine, name, terms, attributes, err));
    TRY(read_tier(engine, json_object_get(fields, "tier"), &tier, err));
    TRY(check_limits(engine, fields, terms, err));
    TRY((is_member(engine, name) ? check_member : check_customer)(engine, name, fields, err));
    if (json_object_size(attributes) > 0)
        json_object_set(saved, "attributes", attributes);
    record_terms(engine, name, saved);
    if (!is_member(engine, name))
        replica_set_tier(engine, name->stored, tier);
    return 0;
}

int customer_delete(struct engine *engine, struct customer_name *name, struct error *err)
{
    if (!is_set_by_command(engine, name) && customer_is_in_policy(engine, name))
        return fail(err, -EPERM, "only the policy or its customer file lists %s; remove it there",
                    customer_name_words(name).text);
    if (!is_set_by_command(engine, name))
        return fail(err, -ENOENT, "no %s is listed as %s", attribute_of(engine, name->slot),
                    customer_name_words(name).text);
    record_terms(engine, name, NULL);
    if (!is_member(engine, name))
        replica_set_tier(engine, name->stored, NULL);
    return 0;
}

int customer_set_tier(struct engine *engine, struct customer_name *name, const char *written,
                      struct error *err)
{
    const struct request_policy *policy = policy_of(engine);
    const struct customers *customers = &policy->customers;
    int tier = tiers_find(&policy->tiers, text_of(written));

    if (tier == NO_TIER)
        return tiers_fail_unknown(&policy->tiers, err);
    TRY(customer_check_has_plan(engine, name, "tier", err));
    TRY(check_row(engine, name,
                  customer_has_row(customers, &name->id, customer_record_of(engine, name)), err));
    /* It may well be a new key, which would be stored whole and stay invalid. */
    if (customers->member_kinds && policy->tiers.may_hold_keys && !is_known(engine, name))
        return fail(err, -ENOENT,
                    "no account is listed as %s; `rateweir customer set` adds an account or a key",
                    customer_name_words(name).text);
    replica_set_tier(engine, name->stored, policy->tiers.items[tier].name);
    return 0;
}
