/*
 * Submits a request to the engine and writes the decision as the connection's next reply, whether
 * it comes at once, later from a remote store, or after a leaky bucket's delay.
 */
#pragma once

#include "serve/settle.h"

typedef void decision_writer(struct buffer *out, const struct decision *decision, uint64_t style);

/* How a protocol writes a decision. */
struct reply_format {
    decision_writer *write;
    uint64_t style; /* passed to `write` */
    bool hold;      /* keep the reply until a leaky bucket gives the request its turn */
};

/* On failure, the caller must write the reply. */
int decide_and_reply(struct connection *connection, const struct request *request,
                     struct reply_format format, struct error *err);
