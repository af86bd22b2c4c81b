#include "engine/credits.h"

#include <inttypes.h>
#include <sys/param.h>

#include "engine/engine.h"
#include "engine/internal.h"
#include "engine/replica_changes.h"
#include "limit/calendar.h"

/* How long after its period a credit's key is still known. Billing systems retry for days. */
#define KEY_LIFE (32 * DAY)

enum {
    MAX_KEY = 255,
    MAX_CREDITS = 1000, /* of one customer: each request of its adds them up */
};

/* Under any other key, a credit would be had once for each of the customer's keys or addresses. */
static bool takes_credits(const struct request_policy *policy, const struct request_limit *limit)
{
    return !limit->is_in_flight &&
           (limit->key_slots & ~SLOT_BIT(SLOT_TIER)) == SLOT_BIT(policy->customers.by);
}

/* NULL unless the limit holds this customer to a rate. */
static const struct allowance *allowance_of(struct engine *engine, struct customer_name *name,
                                            const struct request_limit *limit)
{
    int tier = customer_tier(engine, name);

    if (!limit || tier == NO_TIER || limit->grants[tier].kind == GRANT_UNMATCHED)
        return NULL;

    const struct grant *grant =
        customer_grant(&engine->customers, &name->id, customer_record_of(engine, name), tier, limit,
                       engine->timeline.moment);
    return grant->kind == GRANT_LIMITED ? &grant->allowance : NULL;
}

/* The one daily or monthly quota, or else the one limit, that could be meant. */
static int find_only_limit(struct engine *engine, struct customer_name *name,
                           const struct request_limit **found, struct error *err)
{
    const struct request_policy *policy = &engine->policy->requests;
    size_t counts[2] = {0};

    for (size_t i = 0; i < policy->count; i++) {
        const struct request_limit *limit = &policy->limits[i];
        const struct allowance *allowance = allowance_of(engine, name, limit);

        if (!allowance || !takes_credits(policy, limit))
            continue;
        if (allowance->calendar || counts[true] == 0)
            *found = limit;
        counts[allowance->calendar != CALENDAR_NONE]++;
    }
    if (counts[true] + counts[false] == 0)
        return fail(err, -EINVAL, "limit: no limit with the key [%s] holds this customer to a rate",
                    policy->slots.names[name->slot]);
    if ((counts[true] ?: counts[false]) > 1)
        return fail(err, -EINVAL, "limit: several could be meant, so name one, such as %s",
                    (*found)->name);
    return 0;
}

static int find_limit(struct engine *engine, struct customer_name *name, const char *written,
                      const struct request_limit **limit, struct error *err)
{
    const struct request_policy *policy = &engine->policy->requests;

    if (!written)
        return find_only_limit(engine, name, limit, err);
    *limit = request_policy_find(policy, written);
    if (!*limit)
        return fail(err, -EINVAL, "limit: the policy has no limit of this name");
    if (!takes_credits(policy, *limit))
        return fail(err, -EINVAL, "limit: only a rate with the key [%s] takes credits",
                    policy->slots.names[name->slot]);
    if (!allowance_of(engine, name, *limit))
        return fail(err, -EPERM, "limit: %s does not limit this customer", (*limit)->name);
    return 0;
}

/* On the wall clock. */
static nanos end_of(const struct allowance *allowance, nanos made_at)
{
    if (allowance->calendar)
        return calendar_span(allowance->calendar, made_at).end;
    return made_at + allowance->period -
           (allowance->algorithm == ALGORITHM_FIXED_WINDOW ? made_at % allowance->period : 0);
}

/* Returns whether it counts now. */
static bool describe(struct engine *engine, struct customer_name *name, const struct change *change,
                     json_t *result)
{
    AUTO_JSON *saved = json_loads(change->value, 0, NULL);
    const char *limit = json_text_at(saved, "limit");
    const struct allowance *allowance =
        allowance_of(engine, name, request_policy_find(&engine->policy->requests, limit));
    nanos made_at = (nanos)MIN(json_count_at(saved, "at"), LATEST_STAMP) * MICROSECOND;

    json_object_update_new(
        result,
        json_pack("{ss sI ss so so}", "limit", limit, "amount",
                  (json_int_t)json_count_at(saved, "amount"), "idempotency_key",
                  json_text_at(saved, "key"), "given_at", json_of_time(made_at), "expires_at",
                  allowance ? json_of_time(end_of(allowance, made_at)) : json_null()));
    return allowance && made_at >= allowance_period_start(allowance, engine->timeline.moment);
}

json_t *credits_json(struct engine *engine, struct customer_name *name)
{
    const struct customer_record *record = customer_record_of(engine, name);
    json_t *credits = json_array();

    engine_now(engine);
    for (size_t i = 0; record && i < record->credit_count; i++) {
        const struct change *change =
            map_find(&engine->replica.changes, record->credits[i].change_id);
        AUTO_JSON *credit = json_object();

        if (change && describe(engine, name, change, credit))
            json_array_append(credits, credit);
    }
    return credits;
}

static int check_fields(const json_t *fields, struct error *err)
{
    const char *key = json_text_at(fields, "idempotency_key");
    uint64_t amount = json_count_at(fields, "amount");

    if (amount == 0 || amount > ALLOWANCE_MAX_COUNT)
        return fail(err, -EINVAL, "amount: expected a whole number from 1 to 10^15");
    if (!*key || strlen(key) > MAX_KEY)
        return fail(err, -EINVAL,
                    "idempotency_key: give 1 to %d bytes, such as the payment's id, here or in "
                    "the header Idempotency-Key",
                    MAX_KEY);
    return 0;
}

static int check_room(struct engine *engine, struct customer_name *name, struct allowance raised,
                      uint64_t amount, struct error *err)
{
    const struct customer_record *record = customer_record_of(engine, name);
    size_t kept = 0;

    for (size_t i = 0; record && i < record->credit_count; i++)
        kept += record->credits[i].kept_until > engine->timeline.moment.now;
    if (kept >= MAX_CREDITS)
        return fail(err, -EPERM, "a customer can have %d credits in two months", MAX_CREDITS);

    const char *fault = allowance_raise(&raised, amount);
    return fault ? fail(err, -EINVAL, "amount: %s", fault) : 0;
}

static int record_credit(struct engine *engine, struct customer_name *name, const char *change,
                         const json_t *fields, struct error *err)
{
    struct moment moment = engine->timeline.moment;
    uint64_t amount = json_count_at(fields, "amount");
    const struct request_limit *limit = NULL;

    if (customer_tier(engine, name) == NO_TIER)
        return fail(err, -ENOENT, "no customer of this name has a tier");
    TRY(find_limit(engine, name, json_string_at(fields, "limit"), &limit, err));

    const struct allowance *allowance = allowance_of(engine, name, limit);
    TRY(check_room(engine, name, *allowance, amount, err));

    nanos wall = moment.now - moment.skew, until = end_of(allowance, wall) + moment.skew + KEY_LIFE;
    AUTO_JSON *saved =
        json_pack("{si ss sI ss sI}", "v", CUSTOMER_FORMAT, "limit", limit->name, "amount",
                  (json_int_t)amount, "key", json_text_at(fields, "idempotency_key"), "at",
                  (json_int_t)(wall / MICROSECOND));
    AUTO_FREE char *value = must(json_dumps(saved, JSON_COMPACT));
    replica_set_customer(engine, (struct change){.name = change, .value = value, .until = until});
    return 0;
}

int credit_give(struct engine *engine, struct customer_name *name, const json_t *fields,
                json_t *result, struct error *err)
{
    const char *limit = json_string_at(fields, "limit");

    engine_now(engine);
    TRY(check_fields(fields, err));
    TRY(customer_check_has_plan(engine, name, "customer", err));

    AUTO_FREE char *change = customer_change_name(&engine->policy->requests.slots, name,
                                                  json_text_at(fields, "idempotency_key"));
    bool is_repeat = replica_find(&engine->replica, change);
    if (!is_repeat)
        TRY(record_credit(engine, name, change, fields, err));
    json_set_text(result, "customer", name->stored);
    describe(engine, name, replica_find(&engine->replica, change), result);
    json_set_flag(result, "repeated", is_repeat);
    if (json_count_at(result, "amount") != json_count_at(fields, "amount") ||
        (limit && strcmp(limit, json_text_at(result, "limit")) != 0))
        return fail(err, -EEXIST, "idempotency_key: it has been used for %" PRIu64 " of %s",
                    json_count_at(result, "amount"), json_text_at(result, "limit"));
    return 0;
}
