/* Makes a request wait for its check, and acts on the verdict. */
#pragma once

#include "settings.h"

#pragma GCC visibility push(hidden)

/* Installs the handlers and filters. */
ngx_int_t enforce_init(ngx_conf_t *cf);

#pragma GCC visibility pop
