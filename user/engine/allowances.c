#include "engine/allowances.h"

#include <sys/param.h>

#include "engine/engine.h"
#include "engine/internal.h"
#include "engine/metering.h"
#include "engine/usage_report.h"

/* The policy may be gone by the time a remote store answers. */
struct look {
    struct transaction transaction; /* first */
    struct allowance *allowances;
    json_t *limited; /* an object for each charge */
    void (*done)(void *context);
    void *context;
};

static void describe_outcome(const struct charge *charge, json_t *item)
{
    uint64_t quota = charge->allowance->capacity, used = quota - charge->outcome.remaining;

    json_set_count(item, "quota", quota);
    json_set_count(item, "used", used + charge->outcome.excess);
    json_set_count(item, "remaining", charge->outcome.remaining);
    json_set_count(item, "percent_used", quota ? 100 * used / quota : 100);
    json_object_set_new(item, "reset", json_real(seconds_of(charge->outcome.reset)));
}

static void on_answer(struct transaction *transaction)
{
    AUTO_FREE struct look *look = (struct look *)transaction;

    for (size_t i = 0; i < transaction->count; i++)
        describe_outcome(&transaction->charges[i], json_array_get(look->limited, i));
    json_decref(look->limited);
    free(look->allowances);
    free(transaction->charges);
    look->done(look->context);
}

static json_t *key_json(const struct subject *subject, const struct request_limit *limit)
{
    CLEANUP(buffer_free) struct buffer key = {0};

    for (int i = 0; i < limit->key_count; i++) {
        buffer_add(&key, METER_PART_MARK, i > 0);
        metering_add_part(subject->slots, limit->key[i], subject->values.texts[limit->key[i]],
                          &key);
    }
    return usage_key_json((struct text){key.data, key.length});
}

static void add_charge(struct look *look, struct engine *engine, const struct key *key,
                       const struct allowance *allowance)
{
    struct transaction *transaction = &look->transaction;
    uint64_t hash = key_hash(key, engine->store);

    key_spaces_carry(&engine->key_spaces, engine->store, key, hash, transaction->moment.now);
    look->allowances[transaction->count] = *allowance;
    transaction->charges[transaction->count] =
        (struct charge){.id = key_id(key->limit, hash),
                        .key = hash,
                        .allowance = &look->allowances[transaction->count],
                        .max_wait = NEVER};
    transaction->count++;
}

static json_t *describe_limit(struct look *look, struct engine *engine, struct subject *subject,
                              const struct request_limit *limit)
{
    struct moment moment = look->transaction.moment;
    const struct grant *grant =
        customer_grant(&engine->customers, subject->has_customer ? &subject->customer : NULL,
                       subject->record, subject->tier, limit, moment);

    if (limit->grants[subject->tier].kind == GRANT_UNMATCHED || grant->kind == GRANT_NONE)
        return NULL;

    json_t *item = json_pack("{so ss ss}", "key", key_json(subject, limit), "limit", limit->name,
                             "rate", "unlimited");
    if (grant->kind == GRANT_UNLIMITED)
        return item;

    struct allowance plain = grant->allowance;
    uint64_t credit =
        MIN(customer_record_credit(subject->record, limit, &plain, moment), plain.capacity);
    plain.capacity -= credit;
    plain.count -= algorithm_is_bucket(plain.algorithm) ? 0 : credit;
    json_object_set_new(item, "rate", json_string(limit_allowance_words(limit, &plain).text));
    json_set_count(item, "credit", credit);
    add_charge(look, engine, &(struct key){limit, subject, {0}}, &grant->allowance);
    json_array_append(look->limited, item);
    return item;
}

void allowances_describe(struct engine *engine, struct subject *subject,
                         const struct request_limit *only, json_t *array,
                         void (*done)(void *context), void *context)
{
    const struct request_policy *policy = &engine->policy->requests;
    struct look *look = xcalloc(1, sizeof *look);

    *look = (struct look){{.charges = xcalloc(policy->count + 1, sizeof(struct charge)),
                           .moment = engine_moment(engine, engine_now(engine)),
                           .only_looks = true,
                           .done = on_answer},
                          xcalloc(policy->count + 1, sizeof(struct allowance)),
                          json_array(),
                          done,
                          context};
    for (size_t i = 0; i < policy->count; i++) {
        const struct request_limit *limit = &policy->limits[i];

        if ((!only || limit == only) && limit->key_slots & ~SLOT_BIT(SLOT_TIER) &&
            !(limit->key_slots & ~subject->values.present))
            json_array_append_new(array, describe_limit(look, engine, subject, limit));
    }
    if (look->transaction.count == 0 ||
        engine->store->transact(engine->store, &look->transaction) == 0)
        on_answer(&look->transaction);
}
