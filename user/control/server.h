/* The daemon's end of the control socket. The socket's mode, 0660, is what limits it to root, the
 * daemon's user and its group. */
#pragma once

#include <event2/event.h>

#include "control/call.h"

typedef int control_handler(void *context, struct call *call, struct error *err);

struct control_server;

/* Fails if another daemon has the path. Calls wait until the loop runs. */
int control_server_open(struct event_base *base, const char *path, control_handler *handler,
                        void *context, struct control_server **server, struct error *err);
void control_server_close(struct control_server *server);
