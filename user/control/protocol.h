/* The control socket's protocol. A connection carries one line of JSON each way:
 *
 *     {"command": "reload", "policy": "/etc/rateweir/policy.yaml"}
 *     {"result": {...}}  or  {"error": "the cause"}
 *
 * A request with {"data": N} is followed by N bytes, for what JSON would make too slow.
 */
#pragma once

#include <sys/un.h>

#include "base/error.h"

/* Parsed, a request can take a hundred times its size. */
enum { MAX_CONTROL_REQUEST = 128 << 10 };
enum { MAX_CONTROL_DATA = 8 << 20 };

/* Further clients wait in the socket's backlog. */
enum { MAX_CONTROL_CLIENTS = 32 };

static inline int control_fail_too_long(struct error *err)
{
    return fail(err, -E2BIG, "the request is longer than %d KiB", MAX_CONTROL_REQUEST >> 10);
}

int control_address(const char *path, struct sockaddr_un *address, struct error *err);
