/*
 * /v1/auth and /v1/auth/nginx. The headers are an end client's, passed on by a proxy, so nothing
 * is read from them but what the proxy itself sets and what the policy names.
 */
#include "serve/decide.h"
#include "serve/headers.h"
#include "serve/http/browser.h"
#include "serve/http/forwarded.h"
#include "serve/http/routes.h"

static void warn_of_no_address(const struct connection *connection)
{
    static struct log_throttle throttle;

    if (log_throttle_pass(&throttle, connection->pool->now, 10 * MINUTE))
        log_warning("a proxy sent no client address in X-Forwarded-For, so its clients share one "
                    "allowance. For nginx, add `proxy_set_header X-Forwarded-For "
                    "$proxy_add_x_forwarded_for;` to the location that calls /v1/auth/nginx");
}

static int decide(struct connection *connection, const struct http_request *http,
                  struct reply_format format, struct error *err)
{
    const struct policy *policy = engine_policy(connection->pool->engine);
    struct attribute attributes[MAX_SLOTS], *next = attributes;
    struct text address = forwarded_address(connection, http, (struct text){0});

    if (!address.length)
        warn_of_no_address(connection);
    *next++ = (struct attribute){TEXT("ip"), address};
    *next++ = (struct attribute){TEXT("method"), http_header(http, TEXT("X-Forwarded-Method"))};
    *next++ = (struct attribute){TEXT("path"), http_header(http, TEXT("X-Forwarded-Uri"))};
    *next++ = (struct attribute){TEXT("host"), http_header(http, TEXT("X-Forwarded-Host"))};
    for (size_t i = 0; i < policy->headers.count; i++)
        TRY(forwarded_attribute(policy, http, &policy->headers.items[i], address, next++, err));

    struct request request = {.attributes = attributes,
                              .attribute_count = next - attributes,
                              .cost = 1,
                              .max_wait = policy->listen.max_hold};
    return decide_and_reply(connection, &request, format, err);
}

static void serve(struct connection *connection, const struct http_request *request,
                  decision_writer *write)
{
    struct error err;

    if (browser_admit(connection, request, true) &&
        decide(connection, request, (struct reply_format){write, request->style, true}, &err) < 0)
        http_refuse(connection, request->style, HTTP_STATUS_BAD_REQUEST, "", err.text);
}

/* A proxy that cannot settle can pass the ticket on to the application. */
static void add_headers(struct buffer *out, const struct decision *decision)
{
    headers_write(out, decision);
    if (decision->ticket.length > 0) {
        buffer_add_string(out, "Rateweir-Ticket: ");
        buffer_add(out, decision->ticket.data, decision->ticket.length);
        buffer_add_string(out, "\r\n");
    }
}

/* The proxy hands a refusal to the end client as it is. */
static void write_for_client(struct buffer *out, const struct decision *decision, uint64_t style)
{
    http_begin(out, decision->allowed ? HTTP_STATUS_OK : HTTP_STATUS_TOO_MANY_REQUESTS, style);
    add_headers(out, decision);
    if (decision->allowed)
        http_end(out, style, NULL, TEXT(""));
    else
        http_end(out, style, "application/json", text_of(refusal_body(decision).text));
}

/* auth_request takes any other refusal for a failure, and drops a connection that has a body. */
static void write_for_nginx(struct buffer *out, const struct decision *decision, uint64_t style)
{
    http_begin(out, decision->allowed ? HTTP_STATUS_NO_CONTENT : HTTP_STATUS_FORBIDDEN, style);
    add_headers(out, decision);
    if (decision->allowed) {
        buffer_add_string(out, "\r\n"); /* a 204 may not have a Content-Length */
        return;
    }
    buffer_add_string(out, "Rateweir-Limit: ");
    buffer_add_string(out, decision->rule);
    buffer_add_string(out, "\r\n");
    http_end(out, style, NULL, TEXT(""));
}

void http_serve_auth(struct connection *connection, const struct http_request *request)
{
    serve(connection, request, write_for_client);
}

void http_serve_auth_nginx(struct connection *connection, const struct http_request *request)
{
    serve(connection, request, write_for_nginx);
}
