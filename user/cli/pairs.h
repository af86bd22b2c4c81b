/* Attributes and limits as people read and write them. */
#pragma once

#include "base/json.h"

#define BURST ", burst "

/* "org=acme plan=10/s, burst 50", to free. */
char *pairs_text(json_t *object);
