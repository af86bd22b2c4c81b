/* Parses HTTP requests and dispatches them to routes. */
#include "serve/http/http.h"

#include "base/memory.h"
#include "serve/token.h"

/* nginx hands on at most 32 KiB of a client's headers, and the request's target once more. */
#define MAX_HEAD (64 << 10)
#define MAX_FIELDS 1024
#define MAX_BODY (64 << 10)
/* Chunk headers and trailers count as neither head nor body. */
#define MAX_MESSAGE (2 * (MAX_HEAD + MAX_BODY))

static struct http_session *session_of(struct connection *connection)
{
    return (struct http_session *)connection->session;
}

static struct text text_at(const char *bytes, struct http_span span)
{
    return (struct text){bytes + span.at, span.length};
}

struct text http_header_before(const struct http_request *request, struct text name, size_t *before)
{
    while (*before > 0) {
        const struct http_field *field = &request->fields[--*before];

        if (text_equal_folded(text_at(request->bytes, field->name), name))
            return text_trim(text_at(request->bytes, field->value));
    }
    return (struct text){0};
}

/* llhttp's callbacks. They note where things are, and copy nothing but a chunked body. */

static int stop(struct http_session *session, llhttp_status_t status)
{
    session->refusal = status;
    return -1;
}

static int extend(struct http_session *session, struct http_span *span, const char *at,
                  size_t length)
{
    size_t offset = at - session->bytes;

    if (session->in_body) /* a trailer */
        return 0;
    if (offset + length > MAX_HEAD)
        return stop(session, HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE);
    if (span->length == 0)
        span->at = offset;
    span->length = offset + length - span->at;
    return 0;
}

static int on_target(llhttp_t *parser, const char *at, size_t length)
{
    struct http_session *session = parser->data;

    return extend(session, &session->target, at, length);
}

static int on_name(llhttp_t *parser, const char *at, size_t length)
{
    struct http_session *session = parser->data;

    return extend(session, &session->field.name, at, length);
}

static int on_value(llhttp_t *parser, const char *at, size_t length)
{
    struct http_session *session = parser->data;

    return extend(session, &session->field.value, at, length);
}

static int on_field_complete(llhttp_t *parser)
{
    struct http_session *session = parser->data;

    if (session->in_body)
        return 0;
    if (session->fields.length == MAX_FIELDS * sizeof(struct http_field))
        return stop(session, HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE);
    buffer_add(&session->fields, &session->field, sizeof(session->field));
    session->field = (struct http_field){0};
    return 0;
}

static int on_head_complete(llhttp_t *parser)
{
    struct http_session *session = parser->data;

    session->in_body = true;
    session->style = parser->method == HTTP_HEAD ? HTTP_STYLE_NO_BODY : 0;
    if (!llhttp_should_keep_alive(parser))
        session->style |= HTTP_STYLE_CLOSE;
    else if (parser->http_minor == 0)
        session->style |= HTTP_STYLE_KEEP_ALIVE;
    return parser->content_length > MAX_BODY ? stop(session, HTTP_STATUS_PAYLOAD_TOO_LARGE) : 0;
}

/* Chunks are joined in place, over the chunk headers between them. */
static int on_body(llhttp_t *parser, const char *at, size_t length)
{
    struct http_session *session = parser->data;
    struct http_span *body = &session->body;

    if (body->length + length > MAX_BODY)
        return stop(session, HTTP_STATUS_PAYLOAD_TOO_LARGE);
    if (body->length == 0)
        body->at = at - session->bytes;
    memmove(session->bytes + body->at + body->length, at, length);
    body->length += length;
    return 0;
}

static int on_complete(llhttp_t *parser)
{
    return HPE_PAUSED;
}

/* Requests to routes. */

/* "http://host/path" is as good as "/path". */
static struct text without_origin(struct text path)
{
    if (path.length == 0 || path.data[0] == '/')
        return path;

    struct text rest = path;
    for (int slashes = 0; slashes < 3; slashes++)
        text_cut(&rest, '/');
    return rest.data ? (struct text){rest.data - 1, rest.length + 1} : path;
}

static struct http_request request_of(const struct http_session *session)
{
    struct http_request request = {
        .method = session->parser.method,
        .style = session->style,
        .query = text_at(session->bytes, session->target),
        .body = text_at(session->bytes, session->body),
        .bytes = session->bytes,
        .fields = (const struct http_field *)session->fields.data,
        .field_count = session->fields.length / sizeof(struct http_field),
    };

    request.path = without_origin(text_cut(&request.query, '?'));
    return request;
}

bool http_is_authorized(const struct connection *connection, const struct http_request *request)
{
    return !token_required(connection) ||
           token_matches(connection, http_header(request, TEXT(TOKEN_HEADER))) ||
           token_matches(connection, http_header(request, TEXT("Authorization")));
}

static void refuse_path(struct connection *connection, unsigned style)
{
    CLEANUP(buffer_free) struct buffer message = {0};

    buffer_add_string(&message, "no such path; this listener has");
    for (const struct http_route *route = connection->protocol->context; route->path; route++) {
        buffer_add_string(&message, " ");
        buffer_add_string(&message, route->path);
    }
    buffer_add(&message, "", 1);
    http_refuse(connection, style, HTTP_STATUS_NOT_FOUND, "", message.data);
}

static void dispatch(struct connection *connection, struct http_request *request)
{
    const struct http_route *route = connection->protocol->context;

    while (route->path && !text_equal(request->path, text_of(route->path)))
        route++;
    if (!route->is_open && !http_is_authorized(connection, request)) {
        token_note_refusal(connection);
        http_refuse(connection, request->style, HTTP_STATUS_UNAUTHORIZED,
                    "WWW-Authenticate: Bearer realm=\"rateweir\"\r\n",
                    "send this listener's token in " TOKEN_HEADER " or as a Bearer token");
        return;
    }
    if (!route->is_open)
        connection_authorized(connection);
    request->context = route->context;
    if (route->handle)
        route->handle(connection, request);
    else
        refuse_path(connection, request->style);
}

/* Bytes to requests. */

/* A fresh parser for each request also forgets an Upgrade, which we ignore. */
static void await_request(struct http_session *session)
{
    static const llhttp_settings_t callbacks = {
        .on_url = on_target,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_header_value_complete = on_field_complete,
        .on_headers_complete = on_head_complete,
        .on_body = on_body,
        .on_message_complete = on_complete,
    };

    buffer_free(&session->fields);
    *session = (struct http_session){0};
    llhttp_init(&session->parser, HTTP_REQUEST, &callbacks);
    session->parser.data = session;
}

static void refuse_unreadable(struct connection *connection)
{
    const struct http_session *session = session_of(connection);
    struct words why;

    if (session->refusal == HTTP_STATUS_PAYLOAD_TOO_LARGE)
        why = words_printf("the body is over %d KiB", MAX_BODY >> 10);
    else if (session->refusal)
        why = words_printf("the request line and headers are over %d KiB or %d lines",
                           MAX_HEAD >> 10, MAX_FIELDS);
    else
        why = words_printf("malformed HTTP: %s", llhttp_get_error_reason(&session->parser));
    http_refuse(connection, HTTP_STYLE_CLOSE,
                session->refusal ? session->refusal : HTTP_STATUS_BAD_REQUEST, "", why.text);
    connection_finish(connection);
}

static void await_more(struct connection *connection, size_t length)
{
    struct http_session *session = session_of(connection);

    session->parsed = length;
    if (length > MAX_MESSAGE) {
        stop(session, session->in_body ? HTTP_STATUS_PAYLOAD_TOO_LARGE
                                       : HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE);
        refuse_unreadable(connection);
    } else if (session->in_body && !session->continued) {
        struct http_request request = request_of(session);

        session->continued = true;
        if (text_equal_folded(http_header(&request, TEXT("Expect")), TEXT("100-continue")))
            buffer_add_string(connection_output(connection), "HTTP/1.1 100 Continue\r\n\r\n");
    }
}

size_t http_receive(struct connection *connection, char *data, size_t length)
{
    struct http_session *session = session_of(connection);

    /* An empty line between requests starts none, and so starts no timeout. */
    if (session->parsed == 0 && (data[0] == '\r' || data[0] == '\n'))
        return 1;

    session->bytes = data;
    llhttp_errno_t result =
        llhttp_execute(&session->parser, data + session->parsed, length - session->parsed);
    if (result == HPE_OK) {
        await_more(connection, length);
        return 0;
    }
    if (result != HPE_PAUSED) {
        refuse_unreadable(connection);
        return 0;
    }

    size_t used = llhttp_get_error_pos(&session->parser) - data;
    struct http_request request = request_of(session);
    if (connection->closing)
        request.style |= HTTP_STYLE_CLOSE;
    dispatch(connection, &request);
    if (session->style & HTTP_STYLE_CLOSE)
        connection_finish_after_last(connection);
    else if (connection->closing)
        connection_finish(connection);
    await_request(session);
    return used;
}

void http_open(struct connection *connection)
{
    await_request(session_of(connection));
}

void http_timed_out(struct connection *connection)
{
    http_refuse(connection, HTTP_STYLE_CLOSE, HTTP_STATUS_REQUEST_TIMEOUT, "",
                "the request did not arrive within listen.timeout");
}

size_t http_footprint(struct connection *connection)
{
    return session_of(connection)->fields.capacity;
}

/* Chunks that have been joined cannot be parsed again. */
bool http_can_move(struct connection *connection)
{
    return !(session_of(connection)->parser.flags & F_CHUNKED);
}

void http_close(struct connection *connection)
{
    buffer_free(&session_of(connection)->fields);
}
