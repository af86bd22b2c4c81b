/* The routes of `listen.http`. */
#pragma once

#include "serve/http/http.h"

/* /v1/check and /v1/settle, for applications. */
void http_serve_check(struct connection *connection, const struct http_request *request);
void http_serve_settle(struct connection *connection, const struct http_request *request);

/* /v1/auth and /v1/auth/nginx, for proxies. */
void http_serve_auth(struct connection *connection, const struct http_request *request);
void http_serve_auth_nginx(struct connection *connection, const struct http_request *request);
