#include "watch/health.h"

#include "policy/store.h"

json_t *health_json(const json_t *status)
{
    const json_t *store = json_object_get(status, "store"), *interface;
    json_t *problems = json_array();
    size_t i;

    json_array_foreach (json_object_get(status, "interfaces"), i, interface)
        if (!json_count_at(interface, "program_id"))
            json_array_append_new(
                problems, json_sprintf("%s is not filtered", json_text_at(interface, "name")));

    bool refuses_all = json_flag_at(store, "degraded") && !json_flag_at(status, "dry_run") &&
                       strcmp(json_text_at(store, "on_error"), on_error_names[ON_ERROR_DENY]) == 0;
    bool failing = refuses_all || json_array_size(problems) > 0;

    if (json_flag_at(json_object_get(status, "connections"), "unauthorized_lately"))
        json_array_append_new(problems, json_string("a caller has a wrong token, or none"));
    if (json_object_get(status, "fallback"))
        json_array_append_new(problems,
                              json_string("the policy file is not in force: see rateweir status"));
    if (json_object_get(status, "unsaved"))
        json_array_append_new(problems,
                              json_string("the policy is not saved: see rateweir status"));
    if (refuses_all)
        json_array_append_new(problems, json_string("refusing requests for lack of Redis"));
    else if (json_flag_at(store, "degraded"))
        json_array_append_new(problems, json_string("deciding without Redis"));
    else if (json_array_size(json_object_get(store, "problems")))
        json_array_append_new(problems, json_string("the store has a fault: see rateweir status"));

    const char *word = json_array_size(problems) ? "degraded" : "ok";
    return json_pack("{ss so}", "status", failing ? "failing" : word, "problems", problems);
}

json_t *readiness_json(const json_t *status)
{
    json_t *health = health_json(status);

    if (json_flag_at(json_object_get(status, "store"), "joining")) {
        json_set_text(health, "status", "failing");
        json_array_append_new(json_object_get(health, "problems"),
                              json_string("the fleet's bans and tiers have yet to be read"));
    }
    return health;
}
