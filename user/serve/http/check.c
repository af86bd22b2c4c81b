/* /v1/check and /v1/settle: a query or a JSON object in, JSON out. */
#include "base/flat_json.h"
#include "engine/decision_json.h"
#include "serve/decide.h"
#include "serve/headers.h"
#include "serve/http/browser.h"
#include "serve/http/query.h"
#include "serve/http/routes.h"
#include "serve/parameters.h"

/* The attributes, the settings, and room for nulls. */
#define MAX_JSON_VALUES 256

static int read_query(struct text query, struct parameters *parameters, struct error *err)
{
    struct text name, value;
    int found;

    while ((found = query_next(&query, &name, &value, err)) > 0)
        TRY(parameters_add(parameters, name, value, err));
    return found;
}

/* jansson would build all of a large tree before we could refuse it. */
static int check_size(struct text body, struct error *err)
{
    size_t values = 0;
    bool quoted = false;

    if (body.length <= MAX_JSON_VALUES)
        return 0;
    for (size_t i = 0; i < body.length; i++) {
        char mark = body.data[i];

        quoted ^= mark == '"';
        i += mark == '\\';
        if (!quoted && (mark == ',' || mark == '[' || mark == '{') && ++values > MAX_JSON_VALUES)
            return fail(err, -EINVAL, "the body must be one flat object of at most %d attributes",
                        REQUEST_MAX_ATTRIBUTES);
    }
    return 0;
}

/* The parameters point into `body`, `*tree` and `numbers`. */
static int read_body(struct text body, json_t **tree, char (*numbers)[NUMBER_SIZE],
                     struct parameters *parameters, struct error *err)
{
    struct members members;
    json_error_t problem;

    TRY(check_size(body, err));
    if (!members_read(&members, body, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem))
        return fail(err, -EINVAL, "the body is not JSON: %s (line %d, column %d)", problem.text,
                    problem.line, problem.column);
    *tree = members.tree;
    if (members.tree && !json_is_object(members.tree))
        return fail(err, -EINVAL, "the body must be a JSON object, like {\"user\":\"alice\"}");

    for (const struct member *member; (member = members_next(&members));) {
        char *buffer = numbers[parameters->request.attribute_count];

        if (member->type == JSON_ARRAY || member->type == JSON_OBJECT)
            return fail(err, -EINVAL, "\"%.64s\" must be a string, a number or a boolean",
                        member->name.data);
        if (member->type != JSON_NULL)
            TRY(parameters_add(parameters, member->name, member_text(member, buffer), err));
    }
    return 0;
}

static void write_decision(struct buffer *out, const struct decision *decision, uint64_t style)
{
    char json[DECISION_JSON_MAX];
    size_t length = decision_json(decision, json);

    http_begin(out, decision->allowed ? HTTP_STATUS_OK : HTTP_STATUS_TOO_MANY_REQUESTS, style);
    headers_write(out, decision);
    http_end(out, style, "application/json", (struct text){json, length});
}

static int check(struct connection *connection, struct parameters *parameters, unsigned style,
                 struct error *err)
{
    return decide_and_reply(connection, &parameters->request,
                            (struct reply_format){write_decision, style, parameters->wait}, err);
}

static void write_settlement(struct buffer *out, enum settle_result result, uint64_t style)
{
    const char *error = settle_result_error(result);

    if (error) {
        AUTO_FREE char *body = xasprintf("{\"error\":\"%s\"}", error);

        http_begin(out,
                   result == SETTLE_FORGED ? HTTP_STATUS_BAD_REQUEST
                                           : HTTP_STATUS_SERVICE_UNAVAILABLE,
                   style);
        http_end(out, style, "application/json", text_of(body));
        return;
    }
    http_begin(out, HTTP_STATUS_OK, style);
    http_end(out, style, "application/json",
             result == SETTLE_DONE ? TEXT("{\"settled\":true}") : TEXT("{\"settled\":false}"));
}

static int settle(struct connection *connection, struct parameters *parameters, unsigned style,
                  struct error *err)
{
    struct settle_request request = {.attributes = parameters->attributes,
                                     .attribute_count = parameters->request.attribute_count};

    for (size_t i = 0; i < request.attribute_count; i++)
        if (text_equal_folded(request.attributes[i].name, TEXT("ticket")))
            request.ticket = request.attributes[i].value;
    return settle_and_reply(connection, &request, write_settlement, style, err);
}

static inline int serve(struct connection *connection, const struct http_request *http,
                        bool is_settlement, struct error *err)
{
    AUTO_JSON *tree = NULL;
    char numbers[REQUEST_MAX_ATTRIBUTES + 1][NUMBER_SIZE];
    struct parameters parameters;

    parameters_init(&parameters);
    parameters.has_settings = !is_settlement;
    TRY(read_query(http->query, &parameters, err));
    if (http->body.length)
        TRY(read_body(text_without_bom(http->body), &tree, numbers, &parameters, err));
    return (is_settlement ? settle : check)(connection, &parameters, http->style, err);
}

void http_serve_check(struct connection *connection, const struct http_request *request)
{
    llhttp_method_t method = request->method;
    struct error err;

    if (!browser_admit(connection, request, false))
        return;
    if (method != HTTP_GET && method != HTTP_POST && method != HTTP_HEAD)
        http_refuse(connection, request->style, HTTP_STATUS_METHOD_NOT_ALLOWED,
                    "Allow: GET, HEAD, POST\r\n", "use GET with a query, or POST with JSON");
    else if (serve(connection, request, false, &err) < 0)
        http_refuse(connection, request->style, HTTP_STATUS_BAD_REQUEST, "", err.text);
}

void http_serve_settle(struct connection *connection, const struct http_request *request)
{
    struct error err;

    if (!browser_admit(connection, request, false))
        return;
    if (request->method != HTTP_POST)
        http_refuse(connection, request->style, HTTP_STATUS_METHOD_NOT_ALLOWED, "Allow: POST\r\n",
                    "use POST, with JSON like {\"ticket\":\"...\",\"status\":200}");
    else if (serve(connection, request, true, &err) < 0)
        http_refuse(connection, request->style, HTTP_STATUS_BAD_REQUEST, "", err.text);
}
