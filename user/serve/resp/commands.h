/* The commands of `listen.resp`, which session.c dispatches, and the state that they share. */
#pragma once

#include "serve/decide.h"
#include "serve/parameters.h"
#include "serve/resp/resp.h"

struct resp_session {
    bool resp3;
    char *password; /* the last that was right; a reload may have changed the token since */

    /* Between MULTI and EXEC. */
    bool in_multi;
    bool has_error;      /* EXEC will abort */
    struct buffer queue; /* the commands, as they came */
    size_t queued;
};

static inline struct resp_session *resp_session_of(struct connection *connection)
{
    return (struct resp_session *)connection->session;
}

/* What a command asks the engine. It points into the command's bytes, and into itself. */
struct resp_request {
    const struct connection *connection; /* set before it is parsed */
    decision_writer *write;
    struct throttle throttle;
    struct parameters parameters;
};

/* For a command that is one decision. It has no side effect, so it can run ahead in a pipeline. */
typedef int resp_parser(const struct resp_command *command, struct resp_request *request,
                        struct error *err);

/*
 * For any other. Gives exactly one reply, or fails and leaves it to the caller. The number of words
 * has been checked. -EPERM is no password, -EACCES a wrong one, -EPROTONOSUPPORT an unknown
 * version.
 */
typedef int resp_handler(struct connection *connection, const struct resp_command *command,
                         struct error *err);

/* For a command whose errors are of its own kinds, the lack of a password excepted. */
typedef void resp_refuser(struct connection *connection, int code, const struct error *err);

/* proxy.c */
resp_parser resp_proxy;
resp_refuser resp_refuse_proxy;

/* limits.c */
resp_parser resp_check, resp_throttle;
resp_handler resp_settle, resp_delete;

/* handshake.c */
resp_handler resp_hello, resp_auth, resp_client, resp_info, resp_select, resp_ping, resp_quit,
    resp_list_commands, resp_config;

/* Fails with -EPERM unless the client has given the token, or needs none. */
int resp_check_authorized(struct connection *connection, struct error *err);

static inline int resp_reply_ok(struct connection *connection)
{
    buffer_add_string(connection_output(connection), "+OK\r\n");
    return 0;
}
