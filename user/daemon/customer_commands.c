/* The commands that show and change customers: their tiers, terms and credits. */
#include "daemon/engine_commands.h"
#include "engine/credits.h"
#include "engine/replica_changes.h"

/* About two milliseconds of the loop's time. */
enum { CUSTOMERS_PER_PAGE = 200 };

static int read_name(const struct daemon *daemon, const struct call *call,
                     struct customer_name *name, struct error *err)
{
    return customer_find(daemon->engine, json_text_at(call->request, "customer"), call->request,
                         name, err);
}

static void describe(struct daemon *daemon, struct customer_name *name, json_t *result)
{
    customer_describe(daemon->engine, name, result);
    if (json_object_get(result, "limits"))
        json_object_set_new(result, "credits", credits_json(daemon->engine, name));
}

int command_customer_get(struct daemon *daemon, struct call *call, struct error *err)
{
    struct customer_name name;

    TRY(read_name(daemon, call, &name, err));
    TRY(customer_check_known(daemon->engine, &name, err));
    describe(daemon, &name, call->result);
    return 0;
}

/* As RFC 7386 has it, down to each attribute and each limit: null removes. */
static void merge(json_t *fields, const json_t *patch)
{
    static const char *const names[] = {"tier", "attributes", "limits", "month_starts_on"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        json_t *given = json_object_get(patch, names[i]), *value;
        const char *key;

        if (json_is_null(given))
            json_object_del(fields, names[i]);
        else if (given && !json_is_object(given))
            json_object_set(fields, names[i], given);
        else if (given && !json_is_object(json_object_get(fields, names[i])))
            json_object_set_new(fields, names[i], json_object());
        json_object_foreach (given, key, value) {
            if (json_is_null(value))
                json_object_del(json_object_get(fields, names[i]), key);
            else
                json_object_set(json_object_get(fields, names[i]), key, value);
        }
        if (json_is_object(given) && json_object_size(json_object_get(fields, names[i])) == 0)
            json_object_del(fields, names[i]);
    }
}

int command_customer_put(struct daemon *daemon, struct call *call, struct error *err)
{
    bool replaces = strcmp(call->command, "customer-put") == 0;
    struct customer_name name;

    TRY(read_name(daemon, call, &name, err));
    if (strcmp(call->command, "customer-patch") == 0)
        TRY(customer_check_known(daemon->engine, &name, err));

    AUTO_JSON *fields = replaces ? json_object() : customer_fields(daemon->engine, &name);
    merge(fields, call->request);
    TRY(customer_put(daemon->engine, &name, fields, err));
    describe(daemon, &name, call->result);
    log_info("changed the %s %s", json_text_at(call->result, "named_by"), name.stored);
    answer_when_saved(daemon, call);
    return 0;
}

int command_customer_delete(struct daemon *daemon, struct call *call, struct error *err)
{
    const struct slots *slots = &engine_policy(daemon->engine)->requests.slots;
    struct customer_name name;

    TRY(read_name(daemon, call, &name, err));
    TRY(customer_delete(daemon->engine, &name, err));
    log_info("deleted the %s %s", slots->names[name.slot], name.stored);
    json_object_update_new(call->result, json_pack("{ss ss sb}", "id", name.stored, "named_by",
                                                   slots->names[name.slot], "still_listed",
                                                   customer_is_in_policy(daemon->engine, &name)));
    answer_when_saved(daemon, call);
    return 0;
}

/* NULL for a change that is not the terms of somebody under this policy. */
static json_t *listed_json(struct engine *engine, const void *item)
{
    const struct request_policy *policy = &engine_policy(engine)->requests;
    const struct change *change = item;
    struct text written = text_of(change->name);
    struct customer_name name;
    struct error ignored;

    if (!*change->value || !text_equal(text_cut(&written, ' '), TEXT("customer")) || !written.data)
        return NULL;

    int slot = customer_name_take_slot(policy, &written);
    if (slot == NO_SLOT || customer_name_read(policy, slot, written, &name, &ignored) < 0)
        return NULL;

    json_t *described = json_object();
    customer_describe(engine, &name, described);
    return described;
}

int command_customer_list(struct daemon *daemon, struct call *call, struct error *err)
{
    answer_with_page(call, "customers", &engine_replica(daemon->engine)->changes, listed_json,
                     daemon->engine, CUSTOMERS_PER_PAGE);
    return 0;
}

int command_credit(struct daemon *daemon, struct call *call, struct error *err)
{
    struct customer_name name;

    TRY(read_name(daemon, call, &name, err));
    TRY(credit_give(daemon->engine, &name, call->request, call->result, err));
    if (!json_flag_at(call->result, "repeated"))
        log_info("gave %s %s more of %s", name.stored,
                 count_words(json_count_at(call->result, "amount")).text,
                 json_text_at(call->result, "limit"));
    /* The first try may not have reached the disk yet, either. */
    answer_when_saved(daemon, call);
    return 0;
}

int command_tier_set(struct daemon *daemon, struct call *call, struct error *err)
{
    struct customer_name name;

    TRY(read_name(daemon, call, &name, err));
    TRY(customer_set_tier(daemon->engine, &name, json_text_at(call->request, "tier"), err));

    const char *tier = tier_changes_tier(engine_tier_changes(daemon->engine), name.stored);
    log_info("%s is now in the tier %s", name.stored, tier);
    json_object_update_new(call->result,
                           json_pack("{ssss}", "customer", name.stored, "tier", tier));
    answer_when_saved(daemon, call);
    return 0;
}

int command_tier_unset(struct daemon *daemon, struct call *call, struct error *err)
{
    struct customer_name name;

    TRY(read_name(daemon, call, &name, err));
    if (!replica_set_tier(daemon->engine, name.stored, NULL))
        return fail(err, -ENOENT, "no tier has been set for %s; the policy's own are edited there",
                    customer_name_words(&name).text);
    log_info("%s has the policy's tier again", name.stored);
    json_object_set_new(call->result, "customer", json_string(name.stored));
    answer_when_saved(daemon, call);
    return 0;
}

static json_t *change_json(struct engine *engine, const void *item)
{
    const struct tier_change *change = item;
    const struct changed_tier *tier = &engine_tier_changes(engine)->tiers[change->tier];

    return json_pack("{sssssb}", "customer", change->customer, "tier", tier->name, "ignored",
                     tier->in_policy == NO_TIER);
}

int command_tier_list(struct daemon *daemon, struct call *call, struct error *err)
{
    answer_with_page(call, "tiers", &engine_tier_changes(daemon->engine)->changes.map, change_json,
                     daemon->engine, PAGE_ITEMS);
    return 0;
}
