/*
 * /v1/auth and /v1/auth/nginx. The headers are an end client's, passed on by a proxy, so nothing
 * is read from them but what the proxy itself sets and what the policy names.
 */
#include "engine/normalise.h"
#include "serve/decide.h"
#include "serve/headers.h"
#include "serve/http/browser.h"
#include "serve/http/routes.h"

static bool is_private(ip_address address)
{
    uint32_t ipv4 = (uint32_t)address;

    if (!address_is_ipv4(address))
        return address == 1 || address >> 121 == 0xfc >> 1;
    return ipv4 >> 24 == 10 || ipv4 >> 24 == 127 || ipv4 >> 20 == 0xac1 || ipv4 >> 16 == 0xc0a8;
}

/* For a client that has forwarded another's request. */
static void warn_of_unlisted_proxy(const struct connection *connection, struct text client)
{
    static struct log_throttle throttle;
    ip_address address;

    if (normalise_address(client, &address) && is_private(address) &&
        log_throttle_pass(&throttle, connection->pool->now, 10 * MINUTE))
        log_warning("%s forwards others' requests, which all count as its own. If it is a load "
                    "balancer, add it to trusted_proxies",
                    address_words(address).text);
}

/* Several X-Forwarded-For headers are one list, which is walked from its end. */
static struct text client_address(const struct connection *connection,
                                  const struct http_request *request,
                                  const struct address_set *trusted)
{
    size_t before = request->field_count;
    struct text client = {0}, list;

    do
        list = http_header_before(request, TEXT("X-Forwarded-For"), &before);
    while (list.data && !forwarded_client(list, trusted, &client));
    if (list.data && client.length > 0 && client.data != list.data)
        warn_of_unlisted_proxy(connection, client);
    return client;
}

/* If two values differ, the application may read the one that we did not count. */
static bool agrees(struct text *value, struct text another)
{
    if (value->data && !text_equal(*value, another))
        return false;
    *value = another;
    return true;
}

static bool read_cookie(struct text cookies, struct text wanted, struct text *value)
{
    while (cookies.data) {
        struct text content = text_cut(&cookies, ';');
        struct text name = text_trim(text_cut(&content, '='));

        if (content.data && text_equal(name, wanted) &&
            !agrees(value, text_unquote(text_trim(content))))
            return false;
    }
    return true;
}

static int read_source(const struct http_request *request, const struct header_source *source,
                       struct text *value, struct error *err)
{
    size_t before = request->field_count;
    struct text line;

    while ((line = http_header_before(request, text_of(source->header), &before)).data) {
        if (source->cookie && !read_cookie(line, text_of(source->cookie), value))
            return fail(err, -EINVAL, "the cookie %s has two different values", source->cookie);
        if (!source->cookie && !agrees(value, line))
            return fail(err, -EINVAL, "the header %s has two different values", source->header);
    }
    return 0;
}

static bool depends_on(const struct request_limit *limit, int slot)
{
    return (limit->match.slots | limit->key_slots) & SLOT_BIT(slot);
}

/* Whether this client could gain anything by leaving the attribute in doubt. */
static bool is_enforced_on(const struct policy *policy, struct text attribute, struct text client)
{
    const struct request_policy *requests = &policy->requests;
    int slot = slots_find(&requests->slots, attribute);
    ip_address address;

    if (client.length && normalise_address(client, &address) &&
        address_set_contains(&policy->allow, address))
        return false;
    for (size_t i = 0; i < requests->count; i++) {
        const struct request_limit *limit = &requests->limits[i];

        if (!limit->dry_run && (slot == requests->customers.by || depends_on(limit, slot)))
            return true;
    }
    return false;
}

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
    struct text address = client_address(connection, http, &policy->trusted_proxies);

    if (!address.length)
        warn_of_no_address(connection);
    *next++ = (struct attribute){TEXT("ip"), address};
    *next++ = (struct attribute){TEXT("method"), http_header(http, TEXT("X-Forwarded-Method"))};
    *next++ = (struct attribute){TEXT("path"), http_header(http, TEXT("X-Forwarded-Uri"))};
    *next++ = (struct attribute){TEXT("host"), http_header(http, TEXT("X-Forwarded-Host"))};
    for (size_t i = 0; i < policy->headers.count; i++, next++) {
        *next = (struct attribute){.name = text_of(policy->headers.items[i].attribute)};
        if (read_source(http, &policy->headers.items[i], &next->value, err) < 0 &&
            is_enforced_on(policy, next->name, address))
            return -EINVAL;
    }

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

/* The proxy hands a refusal to the end client as it is. */
static void write_for_client(struct buffer *out, const struct decision *decision, unsigned style)
{
    http_begin(out, decision->allowed ? HTTP_STATUS_OK : HTTP_STATUS_TOO_MANY_REQUESTS, style);
    headers_write(out, decision);
    if (decision->allowed)
        http_end(out, style, NULL, TEXT(""));
    else
        http_end(out, style, "application/json", text_of(refusal_body(decision).text));
}

/* auth_request takes any other refusal for a failure, and drops a connection that has a body. */
static void write_for_nginx(struct buffer *out, const struct decision *decision, unsigned style)
{
    http_begin(out, decision->allowed ? HTTP_STATUS_NO_CONTENT : HTTP_STATUS_FORBIDDEN, style);
    headers_write(out, decision);
    if (decision->allowed)
        buffer_add_string(out, "\r\n"); /* a 204 may not have a Content-Length */
    else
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
