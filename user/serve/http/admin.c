/* The routes of `listen.admin`: metrics, health and the dashboard. It changes nothing. */
#include <sodium.h>

#include "base/embed.h"
#include "serve/http/browser.h"
#include "serve/http/query.h"
#include "serve/http/reports.h"
#include "serve/protocols.h"
#include "serve/token.h"

/* Even if a client's text did become markup, it could run nothing and reach nowhere. */
#define SAFE_HEADERS                                                                               \
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "           \
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "                    \
    "frame-ancestors 'none'\r\n"                                                                   \
    "X-Content-Type-Options: nosniff\r\n"                                                          \
    "Cross-Origin-Resource-Policy: same-origin\r\n"                                                \
    "Cache-Control: no-store\r\n"

/* All that a browser can send: the token as the password, with any user name. */
static bool has_password(const struct connection *connection, const struct http_request *request)
{
    struct text encoded = http_header(request, TEXT("Authorization"));
    char decoded[2 * MAX_TOKEN];
    struct text password = {decoded, 0};

    if (!text_equal_folded(text_cut(&encoded, ' '), TEXT("Basic")) || !encoded.length ||
        sodium_base642bin((unsigned char *)decoded, sizeof decoded, encoded.data, encoded.length,
                          " ", &password.length, NULL, sodium_base64_VARIANT_ORIGINAL))
        return false;
    text_cut(&password, ':');
    return token_matches(connection, password);
}

static bool refuse(struct connection *connection, const struct http_request *request,
                   llhttp_status_t status, const char *headers, const char *message)
{
    http_refuse(connection, request->style, status, headers, message);
    return false;
}

/* Basic makes a browser prompt for a password, which the page's own requests must not. */
static const char *challenge_for(const struct http_request *request)
{
    return http_header(request, TEXT("X-Requested-With")).data
               ? "WWW-Authenticate: Bearer realm=\"rateweir\"\r\n"
               : "WWW-Authenticate: Basic realm=\"rateweir\"\r\n";
}

/* Replies by itself if the answer is no. A page under another name would lack the token,
 * or not match the certificate. */
static bool admit(struct connection *connection, const struct http_request *request,
                  bool needs_token)
{
    bool is_authorized =
        http_is_authorized(connection, request) || has_password(connection, request);

    if (!token_required(connection) && !connection->tls && !browser_host_is_direct(request))
        return refuse(connection, request, HTTP_STATUS_FORBIDDEN, "",
                      "Host must be localhost or an address, unless listen.token_file is set");
    if (!is_authorized && needs_token)
        return refuse(connection, request, HTTP_STATUS_UNAUTHORIZED, challenge_for(request),
                      "send this listener's token as a Bearer token or as the password");
    if (request->method != HTTP_GET && request->method != HTTP_HEAD)
        return refuse(connection, request, HTTP_STATUS_METHOD_NOT_ALLOWED, "Allow: GET, HEAD\r\n",
                      "this listener is read-only");
    if (is_authorized)
        connection_authorized(connection);
    return true;
}

static void serve_report(struct connection *connection, const struct http_request *request)
{
    enum report report = *(const enum report *)request->context;

    if (admit(connection, request, report != REPORT_HEALTH && report != REPORT_READINESS))
        report_serve(connection, report, TEXT(""), request->style, SAFE_HEADERS);
}

/* `?bans=TEXT` narrows its bans. */
static void serve_dashboard(struct connection *connection, const struct http_request *request)
{
    struct text query = request->query, name, value, search = TEXT("");
    struct error err;
    int found;

    if (!admit(connection, request, true))
        return;
    while ((found = query_next(&query, &name, &value, &err)) > 0)
        if (text_equal(name, TEXT("bans")) && value.data)
            search = value;
    if (found < 0)
        refuse(connection, request, HTTP_STATUS_BAD_REQUEST, "", err.text);
    else
        report_serve(connection, REPORT_DASHBOARD, search, request->style, SAFE_HEADERS);
}

struct static_file {
    const char *content, *type;
};

static void serve_file(struct connection *connection, const struct http_request *request)
{
    const struct static_file *file = request->context;

    if (!admit(connection, request, true))
        return;

    struct buffer *out = connection_output(connection);
    http_begin(out, HTTP_STATUS_OK, request->style);
    buffer_add_string(out, SAFE_HEADERS);
    http_end(out, request->style, file->type, text_of(file->content));
}

#define SCRIPTS(X)                                                                                 \
    X(dashboard) X(attacks) X(bans) X(charts) X(clients) X(dom) X(format) X(rules) X(state) X(table)
#define EMBED_SCRIPT(name) EMBED_FILE(script_##name, "user/serve/http/page/" #name ".js")
#define SCRIPT_ROUTE(name)                                                                         \
    {"/" #name ".js", serve_file, true, &(struct static_file){script_##name, "text/javascript"}},

SCRIPTS(EMBED_SCRIPT)
EMBED_FILE(page_html, "user/serve/http/page/index.html")
EMBED_FILE(page_style, "user/serve/http/page/dashboard.css")
EMBED_FILE(page_icon, "user/serve/http/page/icon.svg")
/* The distribution's copy of Chart.js, as mk/watch.mk names it. */
EMBED_FILE(page_charts, CHART_JS)

static const struct http_route routes[] = {
    {"/metrics", serve_report, true, &(enum report){REPORT_METRICS}},
    {"/healthz", serve_report, true, &(enum report){REPORT_HEALTH}},
    {"/readyz", serve_report, true, &(enum report){REPORT_READINESS}},
    {"/dashboard.json", serve_dashboard, true, NULL},
    {"/", serve_file, true, &(struct static_file){page_html, "text/html; charset=utf-8"}},
    {"/dashboard.css", serve_file, true,
     &(struct static_file){page_style, "text/css; charset=utf-8"}},
    {"/icon.svg", serve_file, true, &(struct static_file){page_icon, "image/svg+xml"}},
    {"/chart.js", serve_file, true, &(struct static_file){page_charts, "text/javascript"}},
    SCRIPTS(SCRIPT_ROUTE){0},
};

/* Its replies are large, so one that is unread holds up the next request. */
const struct protocol admin_protocol = HTTP_PROTOCOL(routes, 16 << 10);
