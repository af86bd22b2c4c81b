/*
 * Lines for the control socket, each on a socket pair of its own, to a whole daemon whose policy
 * has no listener, interface or store. The two files are included because all that they export
 * listens.
 */
#include "control/server.c" /* NOLINT(bugprone-suspicious-include) */
#include "daemon/daemon.c"  /* NOLINT(bugprone-suspicious-include) */
#include "fuzz/rig.h"

/* A start takes as long as many inputs, so it waits for a line that is JSON. */
static int start_and_call(void *context, struct call *call, struct error *cause)
{
    struct daemon *daemon = context;

    if (!daemon->worker) {
        AUTO_FREE char *policy = rig_path("policy.yaml");

        rig_remove("state");
        rig_write("policy.yaml", text_of(rig_policy_text));
        MUST_SUCCEED(worker_new(daemon->base, &daemon->worker, &err));
        MUST_SUCCEED(frontend_new(daemon->base, &daemon->frontend, &err));
        daemon->changes = changes_new(daemon, false);
        MUST_SUCCEED(changes_start(daemon->changes, policy, (struct safeguards){0}, &err));
    }
    return daemon_call(daemon, call, cause);
}

/* Whatever the line, the answer is JSON with a result or an error. */
static void ask(struct control_server *server, struct text line)
{
    struct evbuffer *heard = must(evbuffer_new());
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);

    AUTO_CLOSE int client = ends[0];
    on_accept(server->listener, ends[1], NULL, 0, server);
    REQUIRE(write(client, line.data, line.length) == (ssize_t)line.length);
    REQUIRE(write(client, "\n", 1) == 1);
    shutdown(client, SHUT_WR);
    while (!LIST_EMPTY(&server->connections)) {
        event_base_loop(evconnlistener_get_base(server->listener), EVLOOP_ONCE);
        while (evbuffer_read(heard, client, -1) > 0)
            continue;
    }

    size_t length = evbuffer_get_length(heard);
    AUTO_JSON *answer =
        json_loadb((const char *)evbuffer_pullup(heard, -1), length, JSON_ALLOW_NUL, NULL);
    /* The daemon waits for data that the line has promised. */
    AUTO_JSON *request = json_loadb(line.data, line.length, JSON_DISABLE_EOF_CHECK, NULL);
    REQUIRE(json_is_object(json_object_get(answer, "result")) || *json_text_at(answer, "error") ||
            json_count_at(request, "data") > 0);
    evbuffer_free(heard);
}

void fuzz(struct text input)
{
    AUTO_FREE char *socket = rig_path("control"), *pins = rig_path("pins");
    AUTO_FREE char *state = rig_path("state");
    struct paths paths = {.socket = socket, .pin_dir = pins, .state_dir = state};
    struct event_base *base = must(event_base_new());
    CLEANUP(process_end) struct process process = {.daemon = {.base = base, .paths = &paths}};
    struct control_server server = {.listener =
                                        must(evconnlistener_new(base, NULL, NULL, 0, 0, -1)),
                                    .handler = start_and_call,
                                    .context = &process.daemon};

    /* Signals stay libFuzzer's. */
    for (size_t i = 0; i < COUNT_OF(process.signals); i++)
        process.signals[i] = must(evtimer_new(base, NULL, NULL));
    while (input.data)
        ask(&server, text_cut(&input, '\n'));
    evconnlistener_free(server.listener);
}
