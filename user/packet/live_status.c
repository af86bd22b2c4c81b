#include "packet/live_status.h"

#include "packet/counters.h"
#include "packet/status.h"

json_t *live_rule_json(const struct filter_maps *maps, unsigned number, nanos now)
{
    const struct live_term *term = &maps_live(maps)->terms[number];
    struct counters counters = counters_read(maps, FIRST_LIVE_SLOT + number);
    json_t *json = packet_counters_json(maps, FIRST_LIVE_SLOT + number, &counters);

    json_object_update_new(json,
                           json_pack("{sb so sf}", "live", true, "rule", json_of_string(term->text),
                                     "expires_in", seconds_of((nanos)term->ends - now)));
    return json;
}

json_t *live_rules_json(const struct filter_maps *maps, nanos now)
{
    struct live_list list = live_rules_list(maps, now);
    json_t *rules = json_array();

    for (size_t i = 0; i < list.count; i++)
        json_array_append_new(rules, live_rule_json(maps, list.numbers[i], now));
    return rules;
}

int live_rules_remove_named(const struct filter_maps *maps, const json_t *names, nanos now,
                            json_t **removed, struct error *err)
{
    const json_t *name;
    size_t i;

    json_array_foreach (names, i, name)
        if (live_rules_find(maps, json_string_value(name) ?: "", now) < 0)
            return fail(err, -ENOENT,
                        "there is no live rule \"%.80s\"; `rateweir rule list` shows them",
                        json_string_value(name) ?: "");
    *removed = json_array();
    json_array_foreach (names, i, name) {
        int number = live_rules_find(maps, json_string_value(name), now);

        if (number < 0)
            continue;
        json_array_append_new(*removed, live_rule_json(maps, (unsigned)number, now));
        live_rules_remove(maps, (unsigned)number, now);
    }
    return 0;
}
