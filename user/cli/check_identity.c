/* What `check` says of tokens, countries and ASNs. */
#include "cli/check.h"
#include "cli/output.h"

static char *describe_keys(const struct jwt_keys *keys)
{
    AUTO_JSON *counts = json_array();

    for (enum jwt_algorithm algorithm = 0; algorithm < JWT_ALGORITHMS; algorithm++) {
        size_t count = 0;

        for (size_t i = 0; i < keys->count; i++)
            count += keys->items[i].algorithm == algorithm;
        if (count > 0)
            json_array_append_new(
                counts, json_sprintf("%zu for %s", count, jwt_algorithm_names[algorithm]));
    }
    if (keys->skipped > 0)
        json_array_append_new(counts, json_sprintf("%zu that cannot be used", keys->skipped));
    return json_join(counts, ", ");
}

static void note_verifier(const struct slots *slots, const struct jwt_verifier *verifier,
                          json_t *notes)
{
    const struct jwt_rules *rules = &verifier->rules;
    AUTO_JSON *pairs = json_array();

    for (size_t i = 0; i < verifier->claim_count; i++)
        json_array_append_new(pairs,
                              json_sprintf("%s (from %s)", slots->names[verifier->claim_slots[i]],
                                           json_string_value(json_array_get(rules->claims, i))));

    AUTO_FREE char *given = json_join(pairs, " and "), *keys = describe_keys(&rules->keys);
    AUTO_FREE char *issuers = json_join(rules->issuers, " or ");
    AUTO_FREE char *audiences = json_join(rules->audiences, " or ");
    add_note(notes,
             "Only a JWT in %s gives %s. It must be unexpired, from %s, for %s, and signed with a "
             "key of %s (%s).",
             slots->names[verifier->token_slot], given, *issuers ? issuers : "any issuer",
             *audiences ? audiences : "no named audience", verifier->path, keys);
}

static void note_geo(const struct policy *policy, json_t *notes)
{
    const struct geo *geo = &policy->lists.geo;
    const struct slots *slots = &policy->requests.slots;
    const json_t *unused;
    const char *absent;

    for (enum geo_field field = 0; field < GEO_FIELDS; field++) {
        const char *name = geo_field_names[field];
        int slot = slots_find(slots, text_of(name));

        if (geo->tables[field].count > 0)
            add_note(notes, "The %s database has %s ranges, and was made on %s.", name,
                     count_words(geo->tables[field].known).text,
                     date_words(geo->tables[field].built).text);
        else if (slot != NO_SLOT && slots->used & ~slots->declared & SLOT_BIT(slot))
            add_note(notes, "To have %s looked up by address, add \"geo: {%s: FILE.mmdb}\".", name,
                     name);
    }
    json_object_foreach (geo->absent, absent, unused)
        add_note(notes, "A list names the %s, of which the database has no address.", absent);
}

void check_note_identity(const struct policy *policy, json_t *notes)
{
    const struct request_policy *requests = &policy->requests;
    const struct customers *customers = &requests->customers;

    for (size_t i = 0; i < requests->jwt.count; i++)
        note_verifier(&requests->slots, &requests->jwt.items[i], notes);
    if (customers->by != NO_SLOT && requests->slots.claims & SLOT_BIT(customers->by) &&
        customers->default_tier == NO_TIER)
        add_note(notes, "With no default_tier, even a valid token of an unlisted %s is anonymous.",
                 requests->slots.names[customers->by]);
    note_geo(policy, notes);
}
