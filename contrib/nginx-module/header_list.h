/* The names of the headers that the daemon's policy reads. NULL is an empty list. */
#pragma once

#include "settings.h"

#pragma GCC visibility push(hidden)

/* From names in lower case, each followed by a space. One block to free, or NULL without memory. */
struct header_list *header_list_new(struct text names);

/* As it was given. */
ngx_str_t header_list_text(const struct header_list *list);

/* Makes a line "name:value\n" of each such header of the request. False without memory. */
bool header_list_select(const struct header_list *list, ngx_http_request_t *r, ngx_str_t *lines);

#pragma GCC visibility pop
