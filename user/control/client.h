/* The commands' end of the control socket. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

/* Sends `request` and waits for the result, which the caller releases. Fails with -ECONNREFUSED,
 * and only then, if no daemon is there. */
int control_call(const char *socket_path, const json_t *request, json_t **result,
                 struct error *err);

/* The same, but fails with -ETIMEDOUT after `wait`. */
int control_call_within(const char *socket_path, const json_t *request, nanos wait, json_t **result,
                        struct error *err);

/* Like control_call, with bytes behind the request, to which it adds their number. */
int control_call_with_data(const char *socket_path, json_t *request, struct text data,
                           json_t **result, struct error *err);

/* The two halves of control_call, for a command that may keep the connection. */
int control_send(const char *socket_path, const json_t *request, FILE **stream, struct error *err);
int control_receive(FILE *stream, json_t **result, struct error *err);
