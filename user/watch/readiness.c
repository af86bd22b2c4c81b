#include "watch/readiness.h"

#include "watch/metrics.h"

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
