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

void parameters_init(struct parameters *parameters);

/* Borrows both texts. */
int parameters_add(struct parameters *parameters, struct text name, struct text value,
                   struct error *err);
