/* The routes of `listen.probes`, which tell nothing secret and so need no token. */
#include "serve/http/reports.h"
#include "serve/protocols.h"

#define NO_CACHE "Cache-Control: no-store\r\n"

static void serve_report(struct connection *connection, const struct http_request *request)
{
    report_serve(connection, *(const enum report *)request->context, TEXT(""), request->style,
                 NO_CACHE);
}

static void serve_liveness(struct connection *connection, const struct http_request *request)
{
    struct buffer *out = connection_output(connection);

    http_begin(out, HTTP_STATUS_OK, request->style);
    buffer_add_string(out, NO_CACHE);
    http_end(out, request->style, "application/json", TEXT("{\"status\":\"ok\"}"));
}

static const struct http_route routes[] = {
    {"/livez", serve_liveness, true, NULL},
    {"/readyz", serve_report, true, &(enum report){REPORT_READINESS}},
    {"/healthz", serve_report, true, &(enum report){REPORT_HEALTH}},
    {.is_open = true},
};

const struct protocol probes_protocol = HTTP_PROTOCOL(routes, 16 << 10);
