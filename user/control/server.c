#include "control/server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/timer.h"
#include "control/protocol.h"

/* For a client to send its line, and to take each part of the answer. */
#define TIMEOUT (30 * SECOND)
/* How long accepting pauses when descriptors have run out. */
#define ACCEPT_PAUSE (100 * MILLISECOND)
#define LISTENER_OPTIONS (LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC)

struct control_connection {
    struct call call; /* first, so that a call leads to its connection */
    struct control_server *server;
    struct bufferevent *stream;
    json_t *request;
    LIST_ENTRY(control_connection) link;
};

struct control_server {
    char *path;
    int lock;
    struct evconnlistener *listener;
    struct event *resume;
    control_handler *handler;
    void *context;
    LIST_HEAD(, control_connection) connections;
    size_t connection_count;
    bool is_paused;
};

static void accept_again(const struct control_server *server)
{
    if (!server->is_paused)
        evconnlistener_enable(server->listener);
}

static void connection_free(struct control_connection *connection)
{
    LIST_REMOVE(connection, link);
    if (connection->server->connection_count-- == MAX_CONTROL_CLIENTS)
        accept_again(connection->server);
    bufferevent_free(connection->stream);
    json_decref(connection->request);
    json_decref(connection->call.result);
    free(connection);
}

static void on_written(struct bufferevent *stream, void *connection)
{
    connection_free(connection);
}

static void on_error(struct bufferevent *stream, short what, void *connection)
{
    connection_free(connection);
}

static int add_output(const char *bytes, size_t size, void *output)
{
    return evbuffer_add(output, bytes, size);
}

static void on_answer(struct call *call)
{
    struct control_connection *connection = (struct control_connection *)call;
    struct evbuffer *output = bufferevent_get_output(connection->stream);
    AUTO_JSON *answer = call->code < 0
                            ? json_pack("{so}", "error", json_of_string(call->error.text))
                            : json_pack("{sO}", "result", call->result);

    json_dump_callback(answer, add_output, output, JSON_COMPACT | JSON_STYLE);
    evbuffer_add(output, "\n", 1);
    bufferevent_setcb(connection->stream, NULL, on_written, on_error, connection);
}

/* Returns whether the line has come. */
static int read_request(struct control_connection *connection, struct evbuffer *input,
                        struct error *err)
{
    size_t length = 0;
    AUTO_FREE char *line = evbuffer_readln(input, &length, EVBUFFER_EOL_LF);
    json_error_t syntax;

    if (!line && evbuffer_get_length(input) < MAX_CONTROL_REQUEST)
        return false;
    if (!line || length >= MAX_CONTROL_REQUEST)
        return control_fail_too_long(err);
    connection->request = json_loadb(line, length, JSON_REJECT_DUPLICATES, &syntax);
    if (!connection->request)
        return fail(err, -EINVAL, "the request is not JSON: %s", syntax.text);
    connection->call.data.length = json_count_at(connection->request, "data");
    if (connection->call.data.length > MAX_CONTROL_DATA)
        return fail(err, -E2BIG, "the data is longer than %d MiB", MAX_CONTROL_DATA >> 20);
    return true;
}

static int dispatch(struct control_connection *connection, struct evbuffer *input,
                    struct error *err)
{
    connection->call.command = json_text_at(connection->request, "command");
    connection->call.request = connection->request;
    connection->call.data.data = (const char *)evbuffer_pullup(input, -1);
    connection->call.result = json_object();
    return connection->server->handler(connection->server->context, &connection->call, err);
}

static void on_readable(struct bufferevent *stream, void *argument)
{
    struct control_connection *connection = argument;
    struct evbuffer *input = bufferevent_get_input(stream);
    struct error err;
    int code = connection->request ? true : read_request(connection, input, &err);

    if (code == 0 || (code > 0 && evbuffer_get_length(input) < connection->call.data.length))
        return;
    /* With nothing to read or write, no event can free the connection while the call is held. */
    bufferevent_disable(stream, EV_READ);
    call_hold(&connection->call);
    call_release(&connection->call, code < 0 ? code : dispatch(connection, input, &err), &err);
}

static void on_accept(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer,
                      int length, void *argument)
{
    struct control_connection *connection = xcalloc(1, sizeof *connection);
    struct timeval timeout = timeval_of(TIMEOUT);

    connection->call.answer = on_answer;
    connection->server = argument;
    connection->stream =
        must(bufferevent_socket_new(evconnlistener_get_base(listener), fd, BEV_OPT_CLOSE_ON_FREE));
    LIST_INSERT_HEAD(&connection->server->connections, connection, link);
    if (++connection->server->connection_count == MAX_CONTROL_CLIENTS)
        evconnlistener_disable(listener);
    bufferevent_setcb(connection->stream, on_readable, NULL, on_error, connection);
    bufferevent_set_timeouts(connection->stream, &timeout, &timeout);
    bufferevent_set_max_single_write(connection->stream, 1 << 20);
    bufferevent_enable(connection->stream, EV_READ);
}

static void on_accept_failure(struct evconnlistener *listener, void *server)
{
    evconnlistener_disable(listener);
    timer_start(((struct control_server *)server)->resume, ACCEPT_PAUSE);
}

static void on_resume(evutil_socket_t fd, short what, void *server)
{
    accept_again(server);
}

/* The lock, unlike the socket, dies with its daemon, so a socket found under it is a dead one. */
static int lock_socket(const char *path, int *lock, struct error *err)
{
    AUTO_FREE char *directory = path_directory(path), *lock_path = xasprintf("%s.lock", path);
    struct stat found;

    TRY(directory_make(directory, 0755, err));
    *lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (*lock < 0)
        return fail_errno(err, "cannot make the control socket %s", path);
    if (flock(*lock, LOCK_EX | LOCK_NB))
        return fail(
            err, -EBUSY,
            "a daemon is already running at %s; `rateweir reload POLICY` changes its policy, and "
            "--take-over replaces it",
            path);
    if (lstat(path, &found) == 0 && !S_ISSOCK(found.st_mode))
        return fail(err, -EEXIST, "%s is there already and is not a socket", path);
    unlink(path);
    return 0;
}

/* Takes over `listener` and `lock`. */
static struct control_server *server_new(struct evconnlistener *listener, int lock,
                                         const char *path, control_handler *handler, void *context)
{
    struct control_server *server = xcalloc(1, sizeof *server);

    *server = (struct control_server){.path = xstrdup(path),
                                      .lock = lock,
                                      .listener = listener,
                                      .handler = handler,
                                      .context = context};
    server->resume = must(evtimer_new(evconnlistener_get_base(listener), on_resume, server));
    evconnlistener_set_cb(listener, on_accept, server);
    evconnlistener_set_error_cb(listener, on_accept_failure);
    return server;
}

int control_server_open(struct event_base *base, const char *path, control_handler *handler,
                        void *context, struct control_server **out, struct error *err)
{
    AUTO_CLOSE int lock = -1;
    struct sockaddr_un address;

    TRY(control_address(path, &address, err));
    TRY(lock_socket(path, &lock, err));

    mode_t mask = umask(0117);
    struct evconnlistener *listener = evconnlistener_new_bind(
        base, NULL, NULL, LISTENER_OPTIONS, -1, (struct sockaddr *)&address, sizeof address);
    umask(mask);
    if (!listener)
        return fail_errno(err, "cannot make the control socket %s", path);
    *out = server_new(listener, TAKE_FD(lock), path, handler, context);
    return 0;
}

static void leave_unanswered(struct call *call)
{
    connection_free((struct control_connection *)call);
}

int control_call_take_socket(struct call *call, int *socket, struct error *err)
{
    int fd = call->answer == on_answer
                 ? bufferevent_getfd(((struct control_connection *)call)->stream)
                 : -1;
    struct ucred peer;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 ||
        (peer.uid != 0 && peer.uid != geteuid()))
        return fail(err, -EPERM, "it runs as another user; stop it first");
    *socket = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (*socket < 0)
        return fail_errno(err, "it cannot keep the connection");
    call->answer = leave_unanswered;
    return 0;
}

void control_server_pause(struct control_server *server)
{
    server->is_paused = true;
    evconnlistener_disable(server->listener);
}

void control_server_resume(struct control_server *server)
{
    server->is_paused = false;
    accept_again(server);
}

bool control_server_has_clients(const struct control_server *server)
{
    return server->connection_count > 0;
}

void control_server_export(const struct control_server *server, struct ipc_message *message)
{
    json_object_set_new(message->fields, "control",
                        message_add_fd(message, evconnlistener_get_fd(server->listener)));
    json_object_set_new(message->fields, "control_lock", message_add_fd(message, server->lock));
}

int control_server_import(struct event_base *base, const char *path, control_handler *handler,
                          void *context, struct ipc_message *message, struct control_server **out,
                          struct error *err)
{
    AUTO_CLOSE int lock = message_take_fd(message, message->fields, "control_lock");
    int fd = message_take_fd(message, message->fields, "control");

    if (fd < 0)
        return fail(err, -EBADMSG, "the daemon at %s has not sent its control socket", path);
    *out = server_new(must(evconnlistener_new(base, NULL, NULL, LISTENER_OPTIONS, 0, fd)),
                      TAKE_FD(lock), path, handler, context);
    control_server_pause(*out);
    return 0;
}

void control_server_close(struct control_server *server)
{
    for (struct control_connection *at = LIST_FIRST(&server->connections), *next; at; at = next) {
        struct evbuffer *output = bufferevent_get_output(at->stream);

        /* An answer that the loop had no turn to send. */
        send(bufferevent_getfd(at->stream), evbuffer_pullup(output, -1),
             evbuffer_get_length(output), MSG_NOSIGNAL);
        next = LIST_NEXT(at, link);
        connection_free(at);
    }
    evconnlistener_free(server->listener);
    event_free(server->resume);
    if (!server->is_paused)
        unlink(server->path);
    close(server->lock);
    free(server->path);
    free(server);
}
