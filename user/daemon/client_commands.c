/* The commands about one client: explain and reset. */
#include "daemon/engine_commands.h"
#include "engine/decision_json.h"
#include "engine/identity_report.h"

struct client_query {
    struct attribute attributes[REQUEST_MAX_ATTRIBUTES];
    struct request request;
    struct decision decision;
    struct request_batch batch;
    struct call *call;
};

static int read_query(const struct call *call, struct client_query *query, struct error *err)
{
    json_t *attributes = json_object_get(call->request, "attributes"), *value;
    struct request *request = &query->request;
    const char *name;

    *request = (struct request){.attributes = query->attributes, .cost = 1, .max_wait = NEVER};
    if (json_object_size(attributes) > REQUEST_MAX_ATTRIBUTES)
        return fail(err, -EINVAL, "give at most %d attributes", REQUEST_MAX_ATTRIBUTES);
    json_object_foreach (attributes, name, value) {
        struct attribute attribute = {text_of(name), text_of(json_string_value(value) ?: "")};

        if (strcmp(name, "cost") == 0)
            TRY(request_parse_cost(attribute.value, &request->cost, err));
        else
            query->attributes[request->attribute_count++] = attribute;
    }
    return 0;
}

static json_t *attributes_json(const struct slots *slots, const struct values *values)
{
    json_t *subject = json_object();

    for (int slot = 0; slot < slots->count; slot++)
        if (values->present & SLOT_BIT(slot))
            json_set_text(subject, slots->names[slot],
                          slot == SLOT_IP ? address_words(values->address).text
                                          : slots_show(slots, slot, values->texts[slot]).text);
    return subject;
}

/* What needs the subject, which is gone by the time a remote store answers. */
static void explain_plan(struct engine *engine, const struct plan *plan, json_t *result)
{
    static const char *const lists[] = {
        [ADMISSION_ALLOWED] = "allow", [ADMISSION_DENIED] = "deny", [ADMISSION_BANNED] = NULL};
    const struct planned_request *request = &plan->requests[0];
    json_t *limits = json_array();

    for (size_t i = 0; i < plan->check_count; i++) {
        struct key key = plan_key(plan, &plan->checks[i]);

        json_array_append_new(limits, json_pack("{sssosb}", "name", key.limit->name, "key",
                                                json_of_string(key_words(&key).text), "dry_run",
                                                key.limit->dry_run));
    }
    json_object_set_new(result, "requests", limits);
    json_object_set_new(result, "attributes",
                        attributes_json(plan->subject->slots, &plan->subject->values));
    identity_explain(plan->policy, plan->subject, result);
    json_object_set_new(result, "list", json_pack("s?", lists[request->admission]));
    if (request->admission == ADMISSION_BANNED)
        json_object_set_new(
            result, "ban",
            ban_json(engine, bans_find(engine_bans(engine), (struct prefix){request->address, 128},
                                       plan->transaction.moment.now)));
}

static void explain_charge(const struct plan *plan, const struct limit_check *check, json_t *limit)
{
    const struct charge *charge = plan_charge(plan, check);
    const struct outcome *outcome = &charge->outcome;
    bool can_wait = !outcome->fits && outcome->wait != NEVER;

    json_set_text(limit, "rate", limit_allowance_words(check->limit, charge->allowance).text);
    json_set_count(limit, "cost", charge_takes(charge) ? charge->cost : 0);
    json_set_text(limit, "algorithm",
                  check->limit->is_in_flight ? "in-flight"
                                             : algorithm_names[charge->allowance->algorithm]);
    json_set_flag(limit, "allowed", outcome->fits);
    json_set_count(limit, "limit", charge->allowance->capacity);
    json_set_count(limit, "remaining", outcome->remaining);
    json_set_seconds(limit, "reset", outcome->reset);
    json_object_set_new(limit, "retry_after",
                        can_wait ? json_real(seconds_of(outcome->wait)) : json_null());
}

static void on_answer(struct request_batch *batch)
{
    AUTO_FREE struct client_query *query = batch->context;
    const struct plan *plan = batch->plan;
    json_t *result = query->call->result;
    char decision[DECISION_JSON_MAX];

    for (size_t i = 0; i < plan->check_count; i++) {
        json_t *limit = json_array_get(json_object_get(result, "requests"), i);

        if (plan->checks[i].charge == NO_CHARGE)
            json_object_update_new(limit,
                                   json_pack("{sssb}", "rate", "unlimited", "allowed", true));
        else
            explain_charge(plan, &plan->checks[i], limit);
    }
    json_object_set_new(result, "decision",
                        json_loadb(decision, decision_json(batch->verdict, decision), 0, NULL));
    call_release(query->call, 0, NULL);
}

int command_explain(struct daemon *daemon, struct call *call, struct error *err)
{
    AUTO_FREE struct client_query *query = xcalloc(1, sizeof *query);
    struct engine *engine = daemon->engine;
    CLEANUP(engine_context_free_cleanup)
    struct engine_context *context = engine_context_for_operator(engine);
    struct request_batch *batch = &query->batch;

    TRY(read_query(call, query, err));
    *batch = (struct request_batch){.requests = &query->request,
                                    .count = 1,
                                    .decisions = &query->decision,
                                    .done = on_answer,
                                    .context = query};

    int progress = engine_peek(context, batch, engine_now(engine), err);
    TRY(progress);
    TAKE(query)->call = call_hold(call);
    explain_plan(engine, batch->plan, call->result);
    if (progress != ENGINE_PENDING)
        on_answer(batch);
    return 0;
}

/* The given attributes that tell one client from another. */
static slot_set identifying_slots(const struct request *request,
                                  const struct request_policy *policy)
{
    slot_set slots = 0;

    for (size_t i = 0; i < request->attribute_count; i++) {
        int slot = slots_find(&policy->slots, request->attributes[i].name);

        if (slot == SLOT_IP || slot >= FIXED_SLOTS ||
            (slot != NO_SLOT && policy->customers.naming & SLOT_BIT(slot)))
            slots |= SLOT_BIT(slot);
    }
    for (size_t i = 0; i < policy->jwt.count; i++)
        slots |= jwt_slots_given_by(&policy->jwt.items[i], slots);
    return slots;
}

static void reset_limit(struct engine *engine, const struct subject *subject,
                        const struct request_limit *limit, json_t *result)
{
    struct key key = {limit, subject, {0}};

    engine_forget_key(engine, &key);
    json_array_append_new(
        json_object_get(result, "requests"),
        json_pack("{ssso}", "name", limit->name, "key", json_of_string(key_words(&key).text)));
}

/* An address alone does not tell the tier, so under a key with the tier it is reset in each. */
static void reset_in_each_tier(struct engine *engine, struct subject *subject,
                               const struct request_limit *limit, json_t *result)
{
    const struct tiers *tiers = &engine_policy(engine)->requests.tiers;
    struct text *tier = &subject->values.texts[SLOT_TIER], own = *tier;

    for (size_t i = 0; i < tiers->count; i++) {
        *tier = tiers_name(tiers, (int)i);
        reset_limit(engine, subject, limit, result);
    }
    *tier = own;
}

/* A client's keys are reset whatever the limits match, but never one that others share. */
static void reset_client(struct engine *engine, struct subject *subject, slot_set identifying,
                         json_t *result)
{
    const struct request_policy *policy = &engine_policy(engine)->requests;
    slot_set present = subject->values.present;

    for (size_t i = 0; i < policy->count; i++) {
        const struct request_limit *limit = &policy->limits[i];
        slot_set lacking = limit->key_slots & ~present;

        if (!(limit->key_slots & identifying & present))
            continue;
        if (!lacking && limit->key_slots & SLOT_BIT(SLOT_TIER) && subject->tier == TIER_ANONYMOUS)
            reset_in_each_tier(engine, subject, limit, result);
        else if (!lacking)
            reset_limit(engine, subject, limit, result);
        else
            json_array_append_new(json_object_get(result, "skipped"),
                                  json_pack("{ssss}", "name", limit->name, "needs",
                                            policy->slots.names[__builtin_ctzll(lacking)]));
    }
}

/* A wider ban is not this client's alone, and stays. */
static void unban_client(struct daemon *daemon, ip_address address, struct call *call)
{
    struct engine *engine = daemon->engine;
    nanos now = engine_now(engine);
    struct prefix own = {address, 128};
    bool lifted = bans_lift(engine_bans(engine), own, NULL, now);

    lifted |= bans_lift(engine_bans(engine), client_prefix(address), NULL, now);
    engine_forget_denials(engine, address);
    json_set_flag(call->result, "unbanned", lifted);

    const struct ban *wider = bans_find(engine_bans(engine), own, now);
    if (wider)
        json_object_set_new(call->result, "ban", ban_json(engine, wider));
}

int command_reset(struct daemon *daemon, struct call *call, struct error *err)
{
    struct engine *engine = daemon->engine;
    const struct request_policy *policy = &engine_policy(engine)->requests;
    const char *name = json_text_at(call->request, "limit");
    const struct request_limit *only = request_policy_find(policy, name);
    CLEANUP(subject_free_cleanup) struct subject *subject = xcalloc(1, sizeof *subject);
    struct client_query query;

    if (*name && !only)
        return fail(err, -ENOENT, "the policy has no request limit named \"%.80s\"", name);
    TRY(read_query(call, &query, err));
    TRY(engine_identify(engine, &query.request, subject, err));
    json_object_update_new(call->result, json_pack("{s[]s[]}", "requests", "skipped"));
    if (only)
        reset_limit(engine, subject, only, call->result);
    else
        reset_client(engine, subject, identifying_slots(&query.request, policy), call->result);
    if (!only && subject->values.present & SLOT_BIT(SLOT_IP))
        unban_client(daemon, subject->values.address, call);
    answer_when_usage_is_saved(daemon, call);
    return 0;
}
