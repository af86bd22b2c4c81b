#include "daemon/takeover.h"

#include "base/log.h"
#include "control/client.h"
#include "serve/frontend.h"

struct takeover {
    struct daemon *daemon;
    FILE *stream;
    struct ipc_message sockets;
    struct event *readable;
};

void takeover_free(struct takeover *takeover)
{
    if (takeover->readable)
        event_free(takeover->readable);
    fclose_cleanup(&takeover->stream);
    message_clear(&takeover->sockets);
    free(takeover);
}

DEFINE_CLEANUP(struct takeover *, takeover_free)

static int ask(struct takeover *takeover, struct error *err)
{
    AUTO_JSON *request = json_pack("{ss si}", "command", "hand-over", "version", HANDOVER_VERSION);
    AUTO_JSON *result = NULL;

    TRY(control_send(takeover->daemon->paths->socket, request, &takeover->stream, err));

    int code = message_receive(fileno(takeover->stream), &takeover->sockets, err);
    return code == -EPROTO ? control_receive(takeover->stream, &result, err) ?: code : code;
}

int takeover_begin(struct daemon *daemon, struct error *err)
{
    CLEANUP(takeover_free_cleanup) struct takeover *takeover = xcalloc(1, sizeof *takeover);

    takeover->daemon = daemon;

    int code = ask(takeover, err);
    if (code == -ECONNREFUSED || code == -EPIPE)
        return 0;
    if (code < 0)
        return fail_within(err, code, "cannot take over from the daemon at %s",
                           daemon->paths->socket);
    TRY(control_server_import(daemon->base, daemon->paths->socket, daemon_call, daemon,
                              &takeover->sockets, &daemon->control, err));
    frontend_import_listeners(daemon->frontend, &takeover->sockets);
    daemon->takeover = TAKE(takeover);
    return 0;
}

struct text takeover_seed(const struct takeover *takeover)
{
    return message_bytes_at(&takeover->sockets, takeover->sockets.fields, "seed");
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct daemon *daemon = context;
    AUTO_MESSAGE struct ipc_message message = {0};
    struct error ignored;

    if (message_receive(fd, &message, &ignored) == 0)
        frontend_import_connections(daemon->frontend, &message);
    else
        takeover_free(TAKE(daemon->takeover));
}

static int receive_state(struct takeover *takeover, struct ipc_message *state, struct error *err)
{
    AUTO_MESSAGE struct ipc_message ready = message_new();
    int code = message_send(fileno(takeover->stream), &ready, err);

    TRY(code == -EPIPE ? 0 : code);
    return message_receive(fileno(takeover->stream), state, err);
}

int takeover_finish(struct takeover *takeover, struct error *err)
{
    struct daemon *daemon = takeover->daemon;
    AUTO_MESSAGE struct ipc_message state = {0};
    nanos began = clock_monotonic();
    int code = receive_state(takeover, &state, err);
    bool has_died = code == -EPIPE && !state.fd_count;

    /* One that has sent more than there is room for has given way all the same. */
    if (code < 0 && !has_died && code != -EMFILE)
        return fail_within(err, code, "the old daemon has not given way");
    control_server_resume(daemon->control);
    frontend_resume(daemon->frontend);
    if (code < 0) {
        log_warning("the old daemon's latest usage and its connections are lost: %s", err->text);
        takeover_free(TAKE(daemon->takeover));
        return 0;
    }
    for (size_t i = 0; i < PART_COUNT; i++)
        if (parts[i]->restore)
            parts[i]->restore(daemon, &state);
    frontend_import_connections(daemon->frontend, &state);
    log_info("took over from the old daemon, with %zu of its connections, in %.1f ms",
             state.fd_count, seconds_of(clock_monotonic() - began) * 1000);
    takeover->readable = must(event_new(daemon->base, fileno(takeover->stream),
                                        EV_READ | EV_PERSIST, on_readable, daemon));
    event_add(takeover->readable, NULL);
    return 0;
}
