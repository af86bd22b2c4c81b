#include "serve/http/api.h"

#include "serve/http/api_request.h"
#include "serve/protocols.h"
#include "serve/token.h"

/* Of all connections. Each may hold a page of a listing. */
enum { MAX_RUNNING_CALLS = 256 };

struct api_call {
    const struct api_route *route;
    struct connection *connection; /* NULL once the client has gone */
    struct reply *reply;
    unsigned style;
};

static struct {
    api_runner *run;
    void *owner;
    size_t running;
    uint64_t done, refused, unauthorized, failed;
} api;

void api_use(api_runner *run, void *owner)
{
    api.run = run;
    api.owner = owner;
}

void api_status(json_t *status)
{
    json_t *calls = json_object();

    json_set_count(calls, "done", api.done);
    json_set_count(calls, "refused", api.refused);
    json_set_count(calls, "unauthorized", api.unauthorized);
    json_set_count(calls, "failed", api.failed);
    json_object_set_new(status, "api", calls);
}

static llhttp_status_t status_of(int code)
{
    switch (-code) {
    case 0:
        return HTTP_STATUS_OK;
    case EINVAL:
    case ERANGE:
        return HTTP_STATUS_BAD_REQUEST;
    case ENOENT:
        return HTTP_STATUS_NOT_FOUND;
    case EEXIST:
    case EPERM:
        return HTTP_STATUS_CONFLICT;
    default:
        return HTTP_STATUS_SERVICE_UNAVAILABLE;
    }
}

/* A refusal that names no field is about what the path names. */
static json_t *error_json(const struct api_route *route, llhttp_status_t status,
                          const char *message)
{
    json_t *body = json_pack("{so}", "error", json_of_bytes(message, strlen(message)));
    const char *colon = strstr(message, ": ");

    if (status == HTTP_STATUS_SERVICE_UNAVAILABLE)
        return body;
    if (colon && colon + 1 == strchr(message, ' '))
        json_object_set_new(body, "field", json_of_bytes(message, (size_t)(colon - message)));
    else if (route->id)
        json_object_set_new(body, "field", json_string(route->id));
    return body;
}

static void on_done(void *context, int code, const struct error *err, json_t *result)
{
    AUTO_FREE struct api_call *call = context;
    const struct api_route *route = call->route;
    llhttp_status_t status = status_of(code);
    struct buffer reply = {0};

    api.running--;
    (*(code == 0 ? &api.done : status < 500 ? &api.refused : &api.failed))++;
    if (!call->connection)
        return;

    AUTO_JSON *body = code < 0 ? error_json(route, status, err->text)
                               : json_incref(route->reshape ? route->reshape(result) : result);
    AUTO_FREE char *text = must(json_dumps(body, JSON_COMPACT | JSON_STYLE));
    http_begin(&reply, status, call->style);
    buffer_add_string(&reply, "Cache-Control: no-store\r\n");
    if (status == HTTP_STATUS_SERVICE_UNAVAILABLE)
        buffer_add_string(&reply, "Retry-After: 1\r\n");
    http_end(&reply, call->style, "application/json", text_of(text));
    connection_complete(call->connection, call->reply, &reply);
}

static void on_cancel(void *call)
{
    ((struct api_call *)call)->connection = NULL;
}

static void start_call(struct connection *connection, const struct api_route *route,
                       const struct http_request *request, struct text id)
{
    static const struct reply_ops ops = {.cancel = on_cancel};
    struct api_call *call = xcalloc(1, sizeof *call);
    AUTO_JSON *command = json_object();
    struct error err;
    int code = api.running++ < MAX_RUNNING_CALLS
                   ? api_request_read(route, request, id, command, &err)
                   : fail(&err, -EAGAIN, "%d calls are running already", MAX_RUNNING_CALLS);

    *call = (struct api_call){route, connection, replies_reserve(&connection->replies, &ops, call),
                              request->style};
    if (code < 0)
        on_done(call, code, &err, NULL);
    else
        api.run(api.owner, command, on_done, call);
}

/* Only an address has a slash of its own. */
static bool path_fits(const struct api_route *route, struct text path, struct text *id)
{
    struct text after = text_of(route->path), before = text_cut(&after, '*');

    if (!after.data)
        return text_equal(path, before);
    if (path.length <= before.length + after.length)
        return false;
    *id = (struct text){path.data + before.length, path.length - before.length - after.length};
    return text_equal((struct text){path.data, before.length}, before) &&
           text_equal((struct text){id->data + id->length, after.length}, after) &&
           (!memchr(id->data, '/', id->length) || strcmp(route->id, "address") == 0);
}

static bool admit(struct connection *connection, const struct http_request *request)
{
    static struct log_throttle throttle;
    char *const *tokens = pool_settings(connection->pool)->api_tokens;

    if (token_is_among(tokens, http_header(request, TEXT("Authorization"))) ||
        token_is_among(tokens, http_header(request, TEXT(TOKEN_HEADER)))) {
        connection_authorized(connection);
        return true;
    }
    api.unauthorized++;
    if (log_throttle_pass(&throttle, connection->pool->now, MINUTE))
        log_warning("refused a call to listen.api that did not have the token of api_token_file");
    http_refuse(connection, request->style, HTTP_STATUS_UNAUTHORIZED,
                "WWW-Authenticate: Bearer realm=\"rateweir-api\"\r\n",
                "send the token of listen.api_token_file as a Bearer token");
    return false;
}

static void serve(struct connection *connection, const struct http_request *request)
{
    struct words methods = {""};
    struct text id = {0};

    if (!admit(connection, request))
        return;
    for (const struct api_route *route = api_routes; route->path; route++) {
        if (!path_fits(route, request->path, &id))
            continue;
        if (route->method == request->method) {
            start_call(connection, route, request, id);
            return;
        }
        methods = words_printf("%s%s%s", methods.text, *methods.text ? ", " : "",
                               llhttp_method_name(route->method));
    }
    api.refused++;
    if (*methods.text)
        http_refuse(connection, request->style, HTTP_STATUS_METHOD_NOT_ALLOWED,
                    words_printf("Allow: %s\r\n", methods.text).text,
                    words_printf("this path takes %s", methods.text).text);
    else
        http_refuse(connection, request->style, HTTP_STATUS_NOT_FOUND, "",
                    "no such path; this listener has /v1/customers/ID, /v1/customers/ID/credits, "
                    "/v1/usage and /v1/bans/ADDRESS, and a slash in an ID is written %2F");
}

static const struct http_route routes[] = {{.handle = serve, .is_open = true}};

const struct protocol api_protocol = HTTP_PROTOCOL(routes, 16 << 10);
