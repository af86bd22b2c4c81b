/* The daemon's end of the control socket. The socket's mode, 0660, is what limits it to root, the
 * daemon's user and its group. */
#pragma once

#include <event2/event.h>

#include "base/json.h"

/* One request. It is answered when its handler has returned and every hold has been released. */
struct call {
    const char *command;
    const json_t *request;
    json_t *result; /* an object, for handlers to fill */
};

/* Delays the answer, for work that ends later. The call stays valid even if its client leaves. */
struct call *call_hold(struct call *call);
/* With a negative `code`, `err` becomes the answer; the first such error wins. */
void call_release(struct call *call, int code, const struct error *err);

typedef int control_handler(void *context, struct call *call, struct error *err);

struct control_server;

/* Fails if another daemon has the path. Calls wait until the loop runs. */
int control_server_open(struct event_base *base, const char *path, control_handler *handler,
                        void *context, struct control_server **server, struct error *err);
void control_server_close(struct control_server *server);
