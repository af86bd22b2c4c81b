#include "serve/http/browser.h"

#include "serve/listener.h"
#include "serve/token.h"

enum { DEFAULT_PORT = 80 };

struct host {
    struct text name, port;
};

static struct host host_of(const struct http_request *request)
{
    struct text rest = http_header(request, TEXT("Host"));
    bool bracketed = rest.length > 0 && rest.data[0] == '[';

    if (bracketed)
        text_cut(&rest, '[');

    struct text name = text_cut(&rest, bracketed ? ']' : ':');
    if (bracketed)
        text_cut(&rest, ':');
    return (struct host){name, rest};
}

bool browser_host_is_direct(const struct http_request *request)
{
    struct text name = host_of(request).name;
    ip_address address;

    /* No browser leaves it out. */
    return !name.data || text_equal_folded(name, TEXT("localhost")) ||
           address_parse(name, &address);
}

/*
 * A page cannot change Host, so it has a domain name and our own port. A proxy that passes on its
 * client's Host has the site's port there, and the name of an nginx upstream has no dot. Under TLS,
 * the page's name would not match the certificate.
 */
static bool is_rebound(const struct connection *connection, const struct http_request *request)
{
    struct host host = host_of(request);
    unsigned port = host.port.length ? 0 : DEFAULT_PORT;
    ip_address address;

    for (size_t i = 0; i < host.port.length; i++)
        port = port * 10 + (unsigned)(host.port.data[i] - '0');
    /* The port is at the same place in both families' addresses. */
    return !connection->tls && host.name.length > 0 &&
           port == ntohs(connection->listener->endpoint.address.ipv4.sin_port) &&
           memchr(host.name.data, '.', host.name.length) && !address_parse(host.name, &address);
}

static bool has(const struct http_request *request, struct text name)
{
    return http_header(request, name).data != NULL;
}

/*
 * A page can remove none of these. Browsers send Sec-Fetch-Site to 127.0.0.1, but not to 0.0.0.0,
 * and old ones never. Node.js sends Accept-Language, and PowerShell calls itself Mozilla.
 */
static bool has_browser_headers(const struct http_request *request)
{
    if (has(request, TEXT("Origin")) || has(request, TEXT("Sec-Fetch-Site")))
        return true;
    if (!has(request, TEXT("Accept-Language")))
        return false;

    struct text agent = http_header(request, TEXT("User-Agent"));
    return text_equal(text_cut(&agent, '/'), TEXT("Mozilla"));
}

/* A page of another origin can add these only if a preflight lets it, which ours never does. */
static bool is_forwarded(const struct http_request *request)
{
    return has(request, TEXT("X-Forwarded-For")) || has(request, TEXT("X-Forwarded-Uri"));
}

static bool is_open_to_pages(const struct connection *connection)
{
    return !token_required(connection) && connection->listener &&
           connection->listener->endpoint.address.any.sa_family != AF_UNIX;
}

static bool refuse(struct connection *connection, const struct http_request *request,
                   const char *cause)
{
    static struct log_throttle throttle;

    if (log_throttle_pass(&throttle, connection->pool->now, MINUTE))
        log_warning("refused a request that a web page may have sent: %s", cause);
    http_refuse(connection, request->style, HTTP_STATUS_FORBIDDEN, "", cause);
    return false;
}

bool browser_admit(struct connection *connection, const struct http_request *request,
                   bool is_for_proxies)
{
    if (!is_open_to_pages(connection))
        return true;
    if (!(is_for_proxies && is_forwarded(request)) && has_browser_headers(request))
        return refuse(
            connection, request,
            is_for_proxies
                ? "a browser's request must come through a proxy that sets X-Forwarded-For"
                : "a browser cannot ask for decisions, unless listen.token_file is set");
    return !is_rebound(connection, request) ||
           refuse(connection, request,
                  "Host must be localhost or an address, unless listen.token_file is set");
}
