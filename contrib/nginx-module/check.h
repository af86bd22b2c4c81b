/* Asks the daemon about one request, once, and settles its ticket when the request ends. */
#pragma once

#include "settings.h"

#pragma GCC visibility push(hidden)

enum verdict {
    VERDICT_PENDING,
    VERDICT_ALLOWED,
    VERDICT_DELAYED,
    VERDICT_DRY_RUN,
    VERDICT_REFUSED,
    VERDICT_UNAVAILABLE, /* no answer */
    VERDICT_INVALID,     /* the request cannot be counted */
    VERDICT_ERROR,       /* the site is set up wrongly, or out of memory */
};

/* It lasts as long as its request, through internal redirects. */
struct check {
    ngx_http_request_t *request;
    const struct location *location; /* where it was made */
    bool has_attributes;             /* the location's are sent */

    enum verdict verdict;
    ngx_msec_t delay;
    struct text rule, headers, body, ticket;
    /* Called when the verdict comes, unless check_start had it at once. */
    void (*on_verdict)(struct check *check);
    struct query *query; /* while the daemon owes a reply */

    /* enforce.c's. */
    bool is_enforced, holds_response;
    ngx_event_t *delay_timer;
    ngx_chain_t *held_body;
};

/* NULL without memory. */
struct check *check_start(ngx_http_request_t *r, bool has_attributes,
                          void (*on_verdict)(struct check *check));

/* The check of a main request, or NULL. */
struct check *check_of(ngx_http_request_t *r);

/* For the log phase. If the ticket is still to come, it is settled when it does. */
ngx_int_t check_settle(ngx_http_request_t *r);

#pragma GCC visibility pop
