/* Settles a ticket, and writes the result as the connection's next reply, now or later. */
#pragma once

#include "serve/connection.h"

typedef void settlement_writer(struct buffer *out, enum settle_result result, uint64_t style);

/*
 * Only the request's ticket and attributes are read. With no `write` there is no reply. On failure,
 * the caller must write the reply.
 */
int settle_and_reply(struct connection *connection, const struct settle_request *request,
                     settlement_writer *write, uint64_t style, struct error *err);

/*
 * For a proxy that can do nothing with the result, so a failure goes to the log. With a bad status
 * or cost, the ticket is settled without any, which frees its slots.
 */
void settle_for_proxy(struct pool *pool, struct settle_request request);
