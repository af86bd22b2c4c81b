/* Attributes from an end client's headers, which a proxy has passed on. */
#pragma once

#include "serve/http/http.h"

/* The last address that is no trusted proxy's, in X-Forwarded-For followed by `peer`: the address
 * that the proxy saw, or nothing if it has added that to the header. */
struct text forwarded_address(const struct connection *connection,
                              const struct http_request *request, struct text peer);

/* Fails if the headers give it two values, and `client` could gain by that. */
int forwarded_attribute(const struct policy *policy, const struct http_request *request,
                        const struct header_source *source, struct text client,
                        struct attribute *attribute, struct error *err);
