/* What each door speaks. A new door is a name in policy/listen.h, a line here and one in doors.c.
 */
#pragma once

#include "serve/connection.h"

extern const struct protocol http_protocol, resp_protocol, grpc_protocol, admin_protocol;
