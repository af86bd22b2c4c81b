/* The daemon's end of the control socket. The socket's mode, 0660, is what limits it to root, the
 * daemon's user and its group. */
#pragma once

#include <event2/event.h>

#include "base/message.h"
#include "control/call.h"

typedef int control_handler(void *context, struct call *call, struct error *err);

struct control_server;

/* Fails if another daemon has the path. Calls wait until the loop runs. */
int control_server_open(struct event_base *base, const char *path, control_handler *handler,
                        void *context, struct control_server **server, struct error *err);
void control_server_close(struct control_server *server);

/* For a hand-over. */

/* Gives the call's connection to the caller in the place of an answer, if the client is root or
 * this user. */
int control_call_take_socket(struct call *call, int *socket, struct error *err);

/* While it is paused, clients wait in the backlog, and closing leaves the socket to the other
 * daemon. One that is imported starts paused. */
void control_server_pause(struct control_server *server);
void control_server_resume(struct control_server *server);

bool control_server_has_clients(const struct control_server *server);

void control_server_export(const struct control_server *server, struct ipc_message *message);
int control_server_import(struct event_base *base, const char *path, control_handler *handler,
                          void *context, struct ipc_message *message,
                          struct control_server **server, struct error *err);
