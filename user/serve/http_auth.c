/*
 * /v1/auth and /v1/auth/nginx. The headers are an end client's, passed on by a proxy, so nothing
 * is read from them but what the proxy itself sets and what the policy names.
 */
#include "engine/normalise.h"
#include "serve/headers.h"
#include "serve/http_doors.h"
#include "serve/pool.h"
#include "serve/question.h"

struct forwarded {
    struct attribute attributes[REQUEST_MAX_ATTRIBUTES + 4];
    size_t count;
};

static struct text cut_last_entry(struct text *list)
{
    const char *comma = memrchr(list->data, ',', list->length);
    const char *start = comma ? comma + 1 : list->data;
    struct text entry = {start, list->data + list->length - start};

    list->length -= entry.length + (comma != NULL);
    return text_trim(entry);
}

/*
 * Each proxy appends the address that it saw, so entries are true from the right for as long as
 * proxies of ours wrote them. If all are ours, the request began at the leftmost. Returns nothing
 * if the entry that counts is no address.
 */
static struct text client_address(const struct http_request *request,
                                  const struct address_set *trusted)
{
    size_t before = request->field_count;
    struct text client = {0}, list;

    while ((list = http_header_before(request, TEXT("X-Forwarded-For"), &before)).data) {
        while (list.length) {
            struct text entry = cut_last_entry(&list);
            ip_address address;

            if (entry.length == 0)
                continue;
            if (!normalise_address(entry, &address))
                return (struct text){0};
            if (!address_set_contains(trusted, address))
                return entry;
            client = entry;
        }
    }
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

        if (!content.data || !text_equal(name, wanted))
            continue;
        content = text_trim(content);
        if (content.length >= 2 && content.data[0] == '"' &&
            content.data[content.length - 1] == '"')
            content = (struct text){content.data + 1, content.length - 2};
        if (!agrees(value, content))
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

/* What the policy reads from a header of its own choice comes first, and stands. */
static bool add_standard(struct forwarded *forwarded, struct text name, struct text value)
{
    for (size_t i = 0; i < forwarded->count; i++) {
        if (text_equal(forwarded->attributes[i].name, name))
            return false;
    }
    if (value.length)
        forwarded->attributes[forwarded->count++] = (struct attribute){name, value};
    return true;
}

static void warn_of_no_address(const struct connection *connection)
{
    static struct log_gate gate;

    if (log_gate_pass(&gate, connection->pool->now, 10 * MINUTE))
        log_warning("a proxy sent no client address in X-Forwarded-For, so its clients share one "
                    "allowance. For nginx, add `proxy_set_header X-Forwarded-For "
                    "$proxy_add_x_forwarded_for;` to the location that calls /v1/auth/nginx");
}

static int read_forwarded(const struct connection *connection, const struct http_request *request,
                          struct forwarded *forwarded, struct error *err)
{
    const struct policy *policy = engine_policy(connection->pool->engine);
    struct text address = client_address(request, &policy->trusted_proxies);

    forwarded->count = 0;
    for (size_t i = 0; i < policy->headers.count; i++) {
        const struct header_source *source = &policy->headers.items[i];
        struct attribute *attribute = &forwarded->attributes[forwarded->count++];

        *attribute = (struct attribute){.name = text_of(source->attribute)};
        TRY(read_source(request, source, &attribute->value, err));
    }
    if (add_standard(forwarded, TEXT("ip"), address) && !address.length)
        warn_of_no_address(connection);
    add_standard(forwarded, TEXT("method"), http_header(request, TEXT("X-Forwarded-Method")));
    add_standard(forwarded, TEXT("path"), http_header(request, TEXT("X-Forwarded-Uri")));
    add_standard(forwarded, TEXT("host"), http_header(request, TEXT("X-Forwarded-Host")));
    return 0;
}

static int ask(struct connection *connection, const struct http_request *http,
               struct answer_form form, struct error *err)
{
    struct forwarded forwarded;

    TRY(read_forwarded(connection, http, &forwarded, err));

    struct request request = {.attributes = forwarded.attributes,
                              .attribute_count = forwarded.count,
                              .cost = 1,
                              .max_wait = pool_settings(connection->pool)->max_hold};
    return question_ask(connection, &request, form, err);
}

static void serve(struct connection *connection, const struct http_request *request,
                  answer_writer *write)
{
    struct error err;

    if (ask(connection, request, (struct answer_form){write, request->style, true}, &err) < 0)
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
