/* RW.SETTLE: tells the daemon how a request with a ticket ended. */
#pragma once

#include "settings.h"

#pragma GCC visibility push(hidden)

struct settlement;

/* Notes the request's status and `costs`. It outlives the request. NULL without memory. */
struct settlement *settlement_new(ngx_http_request_t *r, const ngx_array_t *costs);

/* Sends it, unless the ticket is empty, and frees it. */
void settlement_send(struct settlement *settlement, struct text ticket);

#pragma GCC visibility pop
