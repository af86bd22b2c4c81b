/* The control socket's protocol. A connection carries one line of JSON each way:
 *
 *     {"command": "reload", "policy": "/etc/rateweir/policy.yaml"}
 *     {"result": {...}}  or  {"error": "the cause"}
 */
#pragma once

#include <sys/un.h>

#include "base/error.h"

enum { MAX_CONTROL_REQUEST = 1 << 20 };

int control_address(const char *path, struct sockaddr_un *address, struct error *err);
