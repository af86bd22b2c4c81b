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

json_t *wanted_by(const struct policy *policy)
{
    const struct slots *slots = &policy->requests.slots;
    json_t *attributes = json_array();

    for (int slot = 0; slot < slots->count; slot++)
        if (slot != SLOT_IP && slots->used & SLOT_BIT(slot))
            json_array_append_new(attributes,
                                  json_pack("{ssss*}", "name", slots->names[slot], "header",
                                            header_of(policy, slots->names[slot])));
    return json_pack("{sosbsb}", "attributes", attributes, "forwarded",
                     policy->trusted_proxies.count > 0, "duration", false);
}
