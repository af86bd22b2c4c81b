/* Makes a command of a call's path, query and body. */
#pragma once

#include "serve/http/api_routes.h"

/* Fills in `command`, an empty object. `id` is what the route's star stands for. */
int api_request_read(const struct api_route *route, const struct http_request *request,
                     struct text id, json_t *command, struct error *err);
