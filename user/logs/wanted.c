#include "logs/wanted.h"

static const char *header_of(const struct policy *policy, const char *attribute)
{
    for (size_t i = 0; i < policy->headers.count; i++) {
        const struct header_source *source = &policy->headers.items[i];

        if (!source->cookie && strcasecmp(source->attribute, attribute) == 0)
            return source->header;
    }
    return NULL;
}

static slot_set cost_slots(const struct costs *costs)
{
    slot_set slots = 0;

    for (size_t i = 0; i < costs->count; i++)
        if (costs->rules[i].slot != NO_SLOT)
            slots |= SLOT_BIT(costs->rules[i].slot);
    return slots;
}

static json_t *attribute_json(const char *name, const char *header, bool checks, bool settles)
{
    return json_pack("{ssss*sbsb}", "name", name, "header", header, "checks", checks, "settles",
                     settles);
}

json_t *wanted_by(const struct policy *policy)
{
    const struct request_policy *requests = &policy->requests;
    const struct slots *slots = &requests->slots;
    int status = slots_find_among(slots, slots->used, TEXT("status"));
    bool counts = false, has_in_flight = false;
    json_t *attributes = json_array();
    slot_set costs = 0;

    for (size_t i = 0; i < requests->count; i++) {
        counts |= requests->limits[i].costs.counted != NULL;
        has_in_flight |= requests->limits[i].is_in_flight;
        costs |= cost_slots(&requests->limits[i].costs);
    }
    for (int slot = 0; slot < slots->count; slot++) {
        const char *name = slots->names[slot];
        bool is_cost = costs & SLOT_BIT(slot);

        if (slot != SLOT_IP && slots->used & SLOT_BIT(slot))
            json_array_append_new(attributes,
                                  attribute_json(name, header_of(policy, name), !is_cost,
                                                 is_cost || (counts && slot == status)));
    }
    if (counts && status == NO_SLOT)
        json_array_append_new(attributes, attribute_json("status", NULL, false, true));
    return json_pack("{sosbsb}", "attributes", attributes, "forwarded",
                     policy->trusted_proxies.count > 0, "duration", has_in_flight);
}
