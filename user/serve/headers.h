/* The rate-limit headers and the 429 body that an end client sees, over HTTP or through Envoy. */
#pragma once

#include "base/buffer.h"
#include "engine/request.h"

enum { MAX_DECISION_HEADERS = 6 };

static inline bool can_retry(const struct decision *decision)
{
    return !decision->allowed && decision->retry_after != NEVER;
}

/* Adds "Name: value\r\n" for each that applies. */
void headers_write(struct buffer *out, const struct decision *decision);

struct refusal {
    char text[192];
};

/* The JSON body of a 429, which names the limit. */
struct refusal refusal_body(const struct decision *decision);
