/*
 * A request is checked in the precontent phase: after the site's authentication, which `satisfy
 * any` cannot cut short, and before try_files and mirror. A response that nginx makes sooner, for
 * `return` or a wrong password, is held in the output filters and checked there. `return 444` makes
 * none, and is charged in the log phase.
 */
#include "enforce.h"

#include "check.h"

/* The bit of r->buffered that nginx's own filters leave free. */
#define HELD_RESPONSE 0x08

static ngx_http_output_header_filter_pt next_header_filter;
static ngx_http_output_body_filter_pt next_body_filter;

/* Waiting. */

static bool is_waiting(const struct check *check)
{
    return check->verdict == VERDICT_PENDING ||
           (check->delay_timer && check->delay_timer->timer_set);
}

/* The handler is nginx's own: it runs the phases again, or the output filters. */
static void resume(struct check *check)
{
    ngx_http_request_t *r = check->request;
    ngx_connection_t *c = r->connection;

    ngx_http_set_log_request(c->log, r);
    if (c->error) {
        ngx_http_finalize_request(r, NGX_HTTP_CLIENT_CLOSED_REQUEST);
    } else {
        /* A hang-up raises one event, which whatever serves the request has missed. */
        if (c->read->pending_eof) {
            ngx_post_event(c->read, &ngx_posted_events);
        }
        r->write_event_handler(r);
    }
    ngx_http_run_posted_requests(c);
}

static void end_delay(ngx_event_t *timer)
{
    struct check *check = timer->data;
    ngx_http_request_t *r = check->request;

    if (!check->holds_response && r->read_event_handler == ngx_http_test_reading)
        r->read_event_handler = ngx_http_block_reading;
    resume(check);
}

static bool start_delay(struct check *check)
{
    ngx_http_request_t *r = check->request;
    ngx_connection_t *c = r->connection;

    check->delay_timer = ngx_palloc(r->pool, sizeof(ngx_event_t));
    if (!check->delay_timer)
        return false;
    *check->delay_timer = (ngx_event_t){.handler = end_delay, .data = check, .log = c->log};
    ngx_add_timer(check->delay_timer, check->delay);
    if (r->read_event_handler == ngx_http_block_reading)
        r->read_event_handler = ngx_http_test_reading;
    if (c->read->ready) {
        ngx_post_event(c->read, &ngx_posted_events);
    } else {
        ngx_handle_read_event(c->read, 0);
    }
    return true;
}

static void on_verdict(struct check *check)
{
    if (check->delay && start_delay(check))
        return;
    if (check->delay)
        check->verdict = VERDICT_ERROR;
    resume(check);
}

/* Refusing. */

/* 0 if the request goes ahead. */
static ngx_uint_t refusal_status(const struct check *check)
{
    switch (check->verdict) {
    case VERDICT_REFUSED:
        return NGX_HTTP_TOO_MANY_REQUESTS;
    case VERDICT_UNAVAILABLE:
        return check->location->fails_closed ? NGX_HTTP_SERVICE_UNAVAILABLE : 0;
    case VERDICT_INVALID:
        return NGX_HTTP_BAD_REQUEST;
    case VERDICT_ERROR:
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    default:
        return 0;
    }
}

static bool has_error_page(ngx_http_request_t *r, ngx_uint_t status)
{
    ngx_http_core_loc_conf_t *core = ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    for (size_t i = 0; core->error_pages && i < core->error_pages->nelts; i++) {
        if (((ngx_http_err_page_t *)core->error_pages->elts)[i].status == (ngx_int_t)status)
            return true;
    }
    return false;
}

/* Returns what ngx_http_finalize_request takes. The refusal replaces any earlier error. */
static ngx_int_t refuse(struct check *check, ngx_uint_t status)
{
    static ngx_str_t json = ngx_string("application/json");
    ngx_http_request_t *r = check->request;

    ngx_http_clean_header(r);
    r->err_status = r->error_page = 0;
    if (!check->body.length || has_error_page(r, status))
        return (ngx_int_t)status;
    r->expect_tested = 1; /* no "100 Continue" for a body that is not wanted */
    return ngx_http_send_response(r, status, &json,
                                  &(ngx_http_complex_value_t){.value = str_of(check->body)});
}

/* Before the content. */

/* On its way to an error page, a request's $remote_user is only the client's claim. */
static bool failed_authentication(ngx_http_request_t *r)
{
    return r->err_status == NGX_HTTP_UNAUTHORIZED || r->err_status == NGX_HTTP_FORBIDDEN ||
           (r->headers_out.www_authenticate && r->headers_out.www_authenticate->hash);
}

static ngx_int_t before_content(ngx_http_request_t *r)
{
    if (r != r->main)
        return NGX_DECLINED;

    struct check *check = check_of(r);
    if (check ? check->is_enforced : !location_of(r)->is_limited)
        return NGX_DECLINED;
    if (!check && !(check = check_start(r, !failed_authentication(r), on_verdict)))
        return NGX_ERROR;
    if (is_waiting(check)) {
        r->write_event_handler = ngx_http_core_run_phases;
        return NGX_AGAIN;
    }
    check->is_enforced = true;

    ngx_uint_t status = refusal_status(check);
    if (!status)
        return NGX_DECLINED;
    ngx_http_finalize_request(r, refuse(check, status));
    return NGX_DONE;
}

/* The response. */

static ngx_int_t send_headers(struct check *check)
{
    ngx_http_request_t *r = check->request;

    for (struct text rest = check->headers, name, value; reply_next_header(&rest, &name, &value);) {
        ngx_table_elt_t *header = ngx_list_push(&r->headers_out.headers);

        if (!header)
            return NGX_ERROR;
        *header = (ngx_table_elt_t){.hash = 1, .key = str_of(name), .value = str_of(value)};
    }
    return next_header_filter(r);
}

/*
 * Not a request that was too malformed to enter the phases, nor a response that another module
 * streams or has broken off: those cannot be replaced.
 */
static bool can_hold(ngx_http_request_t *r)
{
    return r->write_event_handler && r->headers_out.content_length_n >= 0 && !r->filter_finalize;
}

static ngx_int_t filter_header(ngx_http_request_t *r)
{
    if (r != r->main)
        return next_header_filter(r);

    struct check *check = check_of(r);
    if (check)
        return send_headers(check);
    if (!location_of(r)->is_limited || !can_hold(r))
        return next_header_filter(r);
    /* No authentication has passed, so the site's attributes mean nothing yet. */
    if (!(check = check_start(r, false, on_verdict)))
        return NGX_ERROR;
    check->holds_response = true;
    r->buffered |= HELD_RESPONSE;
    return NGX_OK;
}

static ngx_int_t release_response(struct check *check)
{
    ngx_http_request_t *r = check->request;
    ngx_uint_t status = refusal_status(check);

    check->is_enforced = true;
    check->holds_response = false;
    r->buffered &= ~HELD_RESPONSE;
    if (status)
        return refuse(check, status);

    ngx_int_t result = send_headers(check);
    if (result == NGX_ERROR || result > NGX_OK || r->header_only)
        return result;
    return next_body_filter(r, check->held_body);
}

static ngx_int_t filter_body(ngx_http_request_t *r, ngx_chain_t *body)
{
    struct check *check = ngx_http_get_module_ctx(r, ngx_http_rateweir_module);

    if (!check || !check->holds_response)
        return next_body_filter(r, body);
    if (ngx_chain_add_copy(r->pool, &check->held_body, body) != NGX_OK)
        return NGX_ERROR;
    return is_waiting(check) ? NGX_OK : release_response(check);
}

/* The end. */

static ngx_int_t after_request(ngx_http_request_t *r)
{
    /* The request is gone before the verdict comes, which nothing then waits for. */
    if (r == r->main && r->headers_out.status == NGX_HTTP_CLOSE && location_of(r)->is_limited &&
        !check_of(r))
        check_start(r, false, on_verdict);
    return check_settle(r);
}

static bool add_handler(ngx_conf_t *cf, ngx_http_phases phase, ngx_http_handler_pt handler)
{
    ngx_http_core_main_conf_t *core = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
    ngx_http_handler_pt *place = ngx_array_push(&core->phases[phase].handlers);

    if (place)
        *place = handler;
    return place;
}

ngx_int_t enforce_init(ngx_conf_t *cf)
{
    next_header_filter = ngx_http_top_header_filter;
    ngx_http_top_header_filter = filter_header;
    next_body_filter = ngx_http_top_body_filter;
    ngx_http_top_body_filter = filter_body;
    return add_handler(cf, NGX_HTTP_PRECONTENT_PHASE, before_content) &&
                   add_handler(cf, NGX_HTTP_LOG_PHASE, after_request)
               ? NGX_OK
               : NGX_ERROR;
}
