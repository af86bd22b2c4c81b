/* What the directives have set. */
#pragma once

#include "link.h"

#include <ngx_http.h>

extern ngx_module_t ngx_http_rateweir_module;

/* For one location, of each of rateweir_attribute and rateweir_settle. */
enum { MAX_VALUES = 32 };

struct named_value {
    ngx_str_t name;
    ngx_http_complex_value_t value;
};

struct location {
    ngx_flag_t is_limited;
    ngx_uint_t fails_closed;
    ngx_array_t attributes, costs; /* of struct named_value */
};

static inline struct location *location_of(ngx_http_request_t *r)
{
    return ngx_http_get_module_loc_conf(r, ngx_http_rateweir_module);
}

/* Each worker has its own copy of the configuration, and so of the link. */
static inline struct link *link_of(ngx_http_request_t *r)
{
    return ngx_http_get_module_main_conf(r, ngx_http_rateweir_module);
}

static inline ngx_str_t str_of(struct text text)
{
    return (ngx_str_t){text.length, (u_char *)text.data};
}
