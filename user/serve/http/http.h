/*
 * An HTTP/1.1 server on llhttp. A listener's protocol is a table of routes:
 *
 *     static const struct http_route routes[] = {{"/metrics", serve_metrics}, {0}};
 *     const struct protocol admin = HTTP_PROTOCOL(routes, 16 << 10);
 *
 * The server checks `listen.token_file` for every path but an open route's.
 */
#pragma once

#include <llhttp.h>

#include "base/text.h"
#include "serve/connection.h"

/* What a reply must know of its request. */
enum http_style {
    HTTP_STYLE_NO_BODY = 1,
    HTTP_STYLE_CLOSE = 2,
    HTTP_STYLE_KEEP_ALIVE = 4, /* HTTP/1.0 has to be told */
};

/* A place in the request's bytes, which may move while they arrive. */
struct http_span {
    uint32_t at, length;
};

struct http_field {
    struct http_span name, value;
};

/* Valid during the handler, which may overwrite the query. */
struct http_request {
    llhttp_method_t method;
    unsigned style;
    const void *context; /* its route's */
    struct text path, query, body;
    const char *bytes;
    const struct http_field *fields;
    size_t field_count;
};

/* A handler gives exactly one reply, with the functions below or decide_and_reply. */
struct http_route {
    const char *path; /* NULL in the last, whose handler, if it has one, gets all other paths */
    void (*handle)(struct connection *connection, const struct http_request *request);
    bool is_open; /* the handler checks the token itself */
    const void *context;
};

/* Whether the request has the token, or needs none. */
bool http_is_authorized(const struct connection *connection, const struct http_request *request);

/*
 * Finds the last header of a name before field `*before`, and moves `*before` to it. Start at
 * `field_count`, and repeat for those before it. Without one, `data` is NULL.
 */
struct text http_header_before(const struct http_request *request, struct text name,
                               size_t *before);

static inline struct text http_header(const struct http_request *request, struct text name)
{
    return http_header_before(request, name, &(size_t){request->field_count});
}

/* A reply is http_begin, any header lines, then http_end. `type` is NULL for an empty body. */
void http_begin(struct buffer *out, llhttp_status_t status, unsigned style);
void http_end(struct buffer *out, unsigned style, const char *type, struct text body);

/* Replies with {"error": message}, after `headers`: whole lines, or "". */
void http_refuse(struct connection *connection, unsigned style, llhttp_status_t status,
                 const char *headers, const char *message);

/* For HTTP_PROTOCOL. */
struct http_session {
    llhttp_t parser;
    char *bytes;   /* the request's first byte, while parsing */
    size_t parsed; /* how much of it llhttp has seen */
    struct http_span target, body;
    struct buffer fields; /* of struct http_field */
    struct http_field field;
    bool in_body;
    bool continued;
    unsigned style;
    llhttp_status_t refusal; /* why a callback stopped the parser */
};

void http_open(struct connection *connection);
size_t http_receive(struct connection *connection, char *data, size_t length);
void http_timed_out(struct connection *connection);
void http_give_up(struct buffer *out, nanos wait, uint64_t style);
size_t http_footprint(struct connection *connection);
bool http_can_move(struct connection *connection);
void http_close(struct connection *connection);

#define HTTP_PROTOCOL(routes, most_unsent)                                                         \
    {                                                                                              \
        .session_size = sizeof(struct http_session), .output_limit = (most_unsent),                \
        .alpn = "http/1.1", .context = (routes), .open = http_open, .receive = http_receive,       \
        .timed_out = http_timed_out, .footprint = http_footprint, .close = http_close,             \
        .can_move = http_can_move, .give_up = http_give_up,                                        \
    }
