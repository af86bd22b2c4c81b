#include "daemon/handover.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/timer.h"
#include "daemon/changes.h"
#include "daemon/notify.h"
#include "daemon/takeover.h"
#include "serve/frontend.h"

#define POLL MILLISECOND
/* For commands that had connected already. */
#define COMMAND_WAIT SECOND
/* For clients whose connections cannot move to leave, while their requests still count. New
 * connections wait meanwhile, and proxies give those 100 ms. */
#define NOTICE (20 * MILLISECOND)
/* For calls to Redis that nobody waits for. */
#define LEAST_GRACE (100 * MILLISECOND)
/* For held replies, and the last of those clients. */
#define GRACE (5 * SECOND)
/* The new daemon is waiting for each message, so only a frozen one takes this long. */
#define SEND_TIMEOUT (5 * SECOND)

enum step { FINISHING_COMMANDS, SUSPENDING, WAITING, ANNOUNCING, DRAINING };

struct handover {
    struct daemon *daemon;
    int socket;
    struct event *poll, *readable;
    enum step step;
    nanos step_began;
    bool stops_afterwards;
};

void handover_free(struct handover *handover)
{
    event_free(handover->poll);
    event_free(handover->readable);
    close(handover->socket);
    free(handover);
}

bool handover_allows(const struct handover *handover, const char *command)
{
    return handover->step == FINISHING_COMMANDS ? strcmp(command, "hand-over") != 0
                                                : strcmp(command, "status") == 0;
}

void handover_stop_afterwards(struct handover *handover)
{
    handover->stops_afterwards = true;
}

static void enter(struct handover *handover, enum step step)
{
    handover->step = step;
    handover->step_began = clock_monotonic();
}

static void take_back(struct handover *handover, const struct error *cause)
{
    struct daemon *daemon = handover->daemon;

    log_warning("the new daemon did not take over, so this one goes on: %s", cause->text);
    /* What is no message tells it that this one lives. */
    send(handover->socket, "!", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (handover->stops_afterwards)
        event_base_loopbreak(daemon->base);
    handover_free(TAKE(daemon->handover));
    for (size_t i = 0; i < PART_COUNT; i++)
        if (parts[i]->resume)
            parts[i]->resume(daemon);
    frontend_resume(daemon->frontend);
    changes_resume(daemon->changes);
    control_server_resume(daemon->control);
}

static bool suspend(struct daemon *daemon)
{
    if (!changes_suspend(daemon->changes) || !worker_is_idle(daemon->worker))
        return false;
    for (size_t i = PART_COUNT; i-- > 0;)
        if (parts[i]->suspend && !parts[i]->suspend(daemon))
            return false;
    return true;
}

static int send_sockets(struct handover *handover, struct error *err)
{
    struct daemon *daemon = handover->daemon;
    AUTO_MESSAGE struct ipc_message message = message_new();

    control_server_export(daemon->control, &message);
    frontend_export_listeners(daemon->frontend, &message);
    json_object_set_new(message.fields, "seed", message_add_bytes(&message, daemon_seed(daemon)));
    TRY(message_send(handover->socket, &message, err));
    enter(handover, WAITING);
    event_add(handover->readable, NULL);
    return 0;
}

static int send_state(struct handover *handover, struct error *err)
{
    struct daemon *daemon = handover->daemon;
    AUTO_MESSAGE struct ipc_message message = message_new();

    frontend_pause(daemon->frontend);
    frontend_export_connections(daemon->frontend, &message);
    for (size_t i = 0; i < PART_COUNT; i++)
        if (parts[i]->save)
            parts[i]->save(daemon, &message);
    TRY(message_send(handover->socket, &message, err));
    frontend_forget_exported(daemon->frontend);
    for (size_t i = 0; i < PART_COUNT; i++)
        if (parts[i]->retire)
            parts[i]->retire(daemon);
    notify_no_more();
    log_info("handed over to the new daemon");
    enter(handover, DRAINING);
    return 0;
}

/* Returns whether any connection is left to wait for. */
static bool send_stragglers(const struct handover *handover)
{
    struct frontend *frontend = handover->daemon->frontend;
    AUTO_MESSAGE struct ipc_message message = message_new();
    struct error ignored;

    frontend_export_connections(frontend, &message);
    if (message.fd_count && message_send(handover->socket, &message, &ignored) < 0)
        return false;
    frontend_forget_exported(frontend);
    return frontend_has_connections(frontend);
}

static int advance(struct handover *handover, struct error *err)
{
    struct daemon *daemon = handover->daemon;
    nanos age = clock_monotonic() - handover->step_began;

    if (handover->step == FINISHING_COMMANDS) {
        if (control_server_has_clients(daemon->control) && age < COMMAND_WAIT)
            return 0;
        enter(handover, SUSPENDING);
    }
    if (handover->step == SUSPENDING)
        return suspend(daemon) ? send_sockets(handover, err) : 0;
    if (handover->step == ANNOUNCING)
        return frontend_announce_close(daemon->frontend) && age < NOTICE
                   ? 0
                   : send_state(handover, err);
    if ((!send_stragglers(handover) && age > LEAST_GRACE) || age > GRACE)
        event_base_loopbreak(daemon->base);
    return 0;
}

static void on_poll(evutil_socket_t fd, short what, void *context)
{
    struct handover *handover = context;
    struct error err;

    if (advance(handover, &err) < 0)
        take_back(handover, &err);
    else if (handover->step != WAITING)
        timer_start(handover->poll, POLL);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct handover *handover = context;
    AUTO_MESSAGE struct ipc_message ready = {0};
    struct error err;

    if (message_receive(fd, &ready, &err) < 0) {
        take_back(handover, &err);
        return;
    }
    enter(handover, ANNOUNCING);
    on_poll(-1, 0, handover);
}

int command_hand_over(struct daemon *daemon, struct call *call, struct error *err)
{
    struct timeval timeout = timeval_of(SEND_TIMEOUT);
    int socket = -1;

    if (json_count_at(call->request, "version") < HANDOVER_VERSION)
        return fail(err, -EPROTO, "it is of a later version (%s); stop it first", RATEWEIR_VERSION);
    TRY(control_call_take_socket(call, &socket, err));
    fcntl(socket, F_SETFL, 0);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);

    struct handover *handover = daemon->handover = xcalloc(1, sizeof *handover);
    handover->daemon = daemon;
    handover->socket = socket;
    handover->poll = must(evtimer_new(daemon->base, on_poll, handover));
    handover->readable = must(event_new(daemon->base, socket, EV_READ, on_readable, handover));
    enter(handover, FINISHING_COMMANDS);
    log_info("a new daemon is starting; this one decides until it is ready");
    control_server_pause(daemon->control);
    frontend_pause_api(daemon->frontend);
    event_active(handover->poll, EV_TIMEOUT, 0);
    return 0;
}
