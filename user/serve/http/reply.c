/* Writes HTTP replies. */
#include "base/json.h"
#include "serve/http/http.h"

static const char *status_line(llhttp_status_t status)
{
#define STATUS(code, phrase)                                                                       \
    case code:                                                                                     \
        return "HTTP/1.1 " #code " " phrase "\r\n"

    switch ((int)status) {
        STATUS(200, "OK");
        STATUS(204, "No Content");
        STATUS(400, "Bad Request");
        STATUS(401, "Unauthorized");
        STATUS(403, "Forbidden");
        STATUS(404, "Not Found");
        STATUS(405, "Method Not Allowed");
        STATUS(408, "Request Timeout");
        STATUS(409, "Conflict");
        STATUS(413, "Content Too Large");
        STATUS(429, "Too Many Requests");
        STATUS(431, "Request Header Fields Too Large");
        STATUS(503, "Service Unavailable");
    default:
        return "HTTP/1.1 500 Internal Server Error\r\n";
    }
#undef STATUS
}

void http_begin(struct buffer *out, llhttp_status_t status, unsigned style)
{
    buffer_add_string(out, status_line(status));
    if (style & HTTP_STYLE_CLOSE)
        buffer_add_string(out, "Connection: close\r\n");
    else if (style & HTTP_STYLE_KEEP_ALIVE)
        buffer_add_string(out, "Connection: keep-alive\r\n");
}

void http_end(struct buffer *out, unsigned style, const char *type, struct text body)
{
    if (type) {
        buffer_add_string(out, "Content-Type: ");
        buffer_add_string(out, type);
        buffer_add_string(out, "\r\n");
    }
    buffer_add_string(out, "Content-Length: ");
    buffer_add_integer(out, (int64_t)body.length);
    buffer_add_string(out, "\r\n\r\n");
    if (!(style & HTTP_STYLE_NO_BODY))
        buffer_add(out, body.data, body.length);
}

void http_refuse(struct connection *connection, unsigned style, llhttp_status_t status,
                 const char *headers, const char *message)
{
    AUTO_JSON *object = json_pack("{so}", "error", json_of_bytes(message, strlen(message)));
    AUTO_FREE char *body = must(json_dumps(object, JSON_COMPACT));
    struct buffer *out = connection_output(connection);

    http_begin(out, status, style);
    buffer_add_string(out, headers);
    http_end(out, style, "application/json", text_of(body));
}

void http_give_up(struct buffer *out, nanos wait, uint64_t style)
{
    http_begin(out, HTTP_STATUS_SERVICE_UNAVAILABLE, style);
    buffer_add_string(out, "Retry-After: ");
    buffer_add_integer(out, seconds_up(wait));
    buffer_add_string(out, "\r\n");
    http_end(out, style, "application/json",
             TEXT("{\"error\":\"the daemon is stopping before this request's turn\"}"));
}
