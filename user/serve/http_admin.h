/* The door of `listen.admin`: metrics, health and the dashboard. It changes nothing. */
#pragma once

#include "base/json.h"

/* Where the door gets what it shows. It frees each result. */
struct admin_source {
    char *(*metrics)(void *context);
    json_t *(*health)(void *context); /* with a "status", of which "failing" is a 503 */
    json_t *(*dashboard)(void *context);
    void *context;
};

/* Before the event loop takes a request. */
void http_admin_use(struct admin_source source);
