#include "serve/http/routes.h"

#include "serve/protocols.h"

static const struct http_route routes[] = {
    {.path = "/v1/check", .handle = http_serve_check},
    {.path = "/v1/settle", .handle = http_serve_settle},
    {.path = "/v1/auth", .handle = http_serve_auth},
    {.path = "/v1/auth/nginx", .handle = http_serve_auth_nginx},
    {0},
};

const struct protocol http_protocol = HTTP_PROTOCOL(routes, 256 << 10);
