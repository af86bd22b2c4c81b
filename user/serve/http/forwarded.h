/* Attributes from an end client's headers, which a proxy has passed on. */
#pragma once

#include "serve/http/http.h"

/* The last address that is no trusted proxy's, in X-Forwarded-For followed by `peer`: the address
 * that the proxy saw, or nothing if it has added that to the header. */
struct text forwarded_address(const struct connection *connection,
                              const struct http_request *request, struct text peer);

/* Every snippet replaces X-User, so policies count on its never being the client's. */
static inline bool is_from_client(const struct header_source *source)
{
    return !text_equal_folded(text_of(source->header), TEXT("X-User"));
}

/* Fails if the headers give it two values, and `client` could gain by that. */
int forwarded_attribute(const struct policy *policy, const struct http_request *request,
                        const struct header_source *source, struct text client,
                        struct attribute *attribute, struct error *err);
