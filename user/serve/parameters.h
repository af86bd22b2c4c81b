/* Builds a request from an application's names and values: attributes, `cost`, `wait` and
 * `max_wait`. */
#pragma once

#include "engine/request.h"

struct parameters {
    struct request request;
    bool wait;
    bool has_settings; /* without them, every name is an attribute */
    unsigned seen;     /* a bit for each of the three settings */
    struct attribute attributes[REQUEST_MAX_ATTRIBUTES];
};

static inline void parameters_init(struct parameters *parameters)
{
    parameters->request =
        (struct request){.attributes = parameters->attributes, .cost = 1, .max_wait = NEVER};
    parameters->wait = parameters->has_settings = true;
    parameters->seen = 0;
}

/* For parameters_add. */
int parameters_add_any(struct parameters *parameters, struct text name, struct text value,
                       struct error *err);

/* Borrows both texts. The first letter tells most attributes from the three settings. */
static inline int parameters_add(struct parameters *parameters, struct text name, struct text value,
                                 struct error *err)
{
    int initial = name.length ? name.data[0] | 0x20 : 0;

    if (initial == 'c' || initial == 'w' || (initial == 'm' && name.length == strlen("max_wait")) ||
        parameters->request.attribute_count == REQUEST_MAX_ATTRIBUTES)
        return parameters_add_any(parameters, name, value, err);
    parameters->attributes[parameters->request.attribute_count++] = (struct attribute){name, value};
    return 0;
}
