#include "engine/identity_report.h"

void identity_status(const struct policy *policy, const struct jwt_cache *cache, json_t *status)
{
    json_t *databases = json_array();

    if (policy->requests.jwt.count > 0) {
        json_t *jwt = json_object();

        jwt_cache_status(cache, jwt);
        json_object_set_new(status, "jwt", jwt);
    }
    for (enum geo_field field = 0; field < GEO_FIELDS; field++) {
        const struct geo_table *table = &policy->lists.geo.tables[field];

        if (table->count > 0)
            json_array_append_new(databases, json_pack("{ss sI sI}", "name", geo_field_names[field],
                                                       "ranges", (json_int_t)table->known, "built",
                                                       (json_int_t)table->built));
    }
    json_object_set_new(status, "geo", databases);
}

/* They tell why a list holds the address, even if no limit uses them. */
static void add_geo(const struct geo *geo, ip_address address, json_t *attributes)
{
    char buffer[GEO_TEXT_SIZE];

    for (enum geo_field field = 0; field < GEO_FIELDS; field++) {
        if (geo->tables[field].count == 0 || json_object_get(attributes, geo_field_names[field]))
            continue;

        geo_value value = geo_table_find(&geo->tables[field], address);
        struct text text = value ? geo_value_text(field, value, buffer) : TEXT("(unknown)");
        json_object_set_new(attributes, geo_field_names[field],
                            json_stringn(text.data, text.length));
    }
}

static json_t *token_json(const struct slots *slots, const struct jwt_verifier *verifier,
                          enum jwt_verdict verdict)
{
    json_t *names = json_array();

    for (size_t i = 0; i < verifier->claim_count; i++)
        json_array_append_new(names, json_string(slots->names[verifier->claim_slots[i]]));
    return json_pack("{so ss ss}", "attributes", names, "verdict", jwt_verdict_names[verdict],
                     "reason", jwt_verdict_words[verdict]);
}

void identity_explain(const struct policy *policy, const struct subject *subject, json_t *result)
{
    const struct jwt_verifiers *verifiers = &policy->requests.jwt;
    json_t *tokens = json_array();

    if (subject->values.present & SLOT_BIT(SLOT_IP))
        add_geo(&policy->lists.geo, subject->values.address, json_object_get(result, "attributes"));
    for (size_t i = 0; i < verifiers->count; i++)
        if (subject->tokens_given & 1U << i)
            json_array_append_new(tokens, token_json(subject->slots, &verifiers->items[i],
                                                     subject->token_verdicts[i]));
    json_object_set_new(result, "tokens", tokens);
}
