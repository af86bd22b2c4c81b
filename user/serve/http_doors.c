#include "serve/http_doors.h"

#include "serve/protocols.h"

static const struct http_route routes[] = {
    {"/v1/check", http_serve_check},
    {"/v1/auth", http_serve_auth},
    {"/v1/auth/nginx", http_serve_auth_nginx},
    {0},
};

const struct protocol http_protocol = HTTP_PROTOCOL(routes);
