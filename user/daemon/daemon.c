#include "daemon/daemon.h"

#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/log.h"
#include "base/timer.h"
#include "daemon/changes.h"
#include "daemon/handover.h"
#include "daemon/notify.h"
#include "daemon/supervisor.h"
#include "daemon/takeover.h"
#include "serve/frontend.h"

const struct part *const parts[PART_COUNT] = {&engine_part, &frontend_part, &packet_part,
                                              &watch_part};

/* Blocks of this size go back to the kernel when they are freed. Left to itself, glibc raises that
 * bar to the largest block so far, and each thread then keeps the most that a reload has needed. */
enum { LARGE_BLOCK = 256 << 10 };

/* For the new daemon of a restart to call, which is the first thing that it does. If the service
 * has failed instead, nobody else will stop the old one. */
#define MAX_WAIT_FOR_SUCCESSOR (90 * SECOND)

static const int caught_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGNAL_OUTLIVE};

struct process {
    struct daemon daemon;
    bool is_supervised;
    struct event *unclaimed; /* set once it has outlived its supervisor */
    struct event *signals[COUNT_OF(caught_signals)];
    bool interrupted;
};

static int on_status(struct daemon *daemon, struct call *call, struct error *err)
{
    json_set_text(call->result, "version", RATEWEIR_VERSION);
    json_set_text(call->result, "policy", daemon->policy->path);
    json_set_flag(call->result, "dry_run", daemon->policy->dry_run);
    changes_status(daemon->changes, call->result);
    return 0;
}

static int on_reload(struct daemon *daemon, struct call *call, struct error *err)
{
    const char *path = json_string_at(call->request, "policy");
    double revert_after = json_number_at(call->request, "revert_after") * SECOND;

    if (revert_after < 0 || revert_after > MAX_DURATION)
        return fail(err, -ERANGE, "revert_after is out of range");

    struct safeguards safeguards = {.revert_after = (nanos)revert_after,
                                    .ssh = (char *)json_text_at(call->request, "ssh"),
                                    .unattended = json_flag_at(call->request, "unattended"),
                                    .force = json_flag_at(call->request, "force")};
    if (strcmp(call->command, "reload-lists") == 0)
        changes_reload_lists(daemon->changes, safeguards, call_hold(call));
    else
        changes_reload(daemon->changes, path, safeguards, call_hold(call));
    return 0;
}

static int on_confirm(struct daemon *daemon, struct call *call, struct error *err)
{
    changes_confirm(daemon->changes, call_hold(call));
    return 0;
}

static const struct handler own_handlers[] = {{"status", on_status},
                                              {"reload", on_reload},
                                              {"reload-lists", on_reload},
                                              {"confirm", on_confirm},
                                              {"hand-over", command_hand_over},
                                              {0}};

/* Returns whether one of `handlers` took the call. */
static int offer(const struct handler *handlers, struct daemon *daemon, struct call *call,
                 struct error *err)
{
    for (; handlers && handlers->command; handlers++) {
        if (strcmp(handlers->command, call->command) == 0) {
            TRY(handlers->run(daemon, call, err));
            return true;
        }
    }
    return false;
}

int daemon_call(void *context, struct call *call, struct error *err)
{
    struct daemon *daemon = context;

    if (daemon->handover && !handover_allows(daemon->handover, call->command))
        return fail(err, -EAGAIN, "the daemon is restarting; try again");

    int taken = offer(own_handlers, daemon, call, err);

    for (size_t i = 0; i < PART_COUNT && taken >= 0; i++) {
        int more = offer(parts[i]->handlers, daemon, call, err);

        taken = more ? more : taken;
    }
    if (!taken)
        return fail(err, -ENOSYS, "the daemon (version %s) has no command \"%.40s\"",
                    RATEWEIR_VERSION, call->command);
    return taken < 0 ? taken : 0;
}

json_t *daemon_status(struct daemon *daemon)
{
    struct call call = {.command = "status", .result = json_object()};
    struct error unused;

    daemon_call(daemon, &call, &unused);
    return call.result;
}

struct event *daemon_every(const struct daemon *daemon, nanos interval, event_callback_fn callback,
                           void *context)
{
    struct event *event = must(event_new(daemon->base, -1, EV_PERSIST, callback, context));

    timer_start(event, interval);
    return event;
}

static void stop(struct daemon *daemon)
{
    if (daemon->handover)
        handover_stop_afterwards(daemon->handover);
    else
        event_base_loopbreak(daemon->base);
}

static void on_unclaimed(evutil_socket_t fd, short what, void *argument)
{
    struct daemon *daemon = argument;

    if (!daemon->handover)
        log_error("no new daemon has taken over, so this one stops");
    stop(daemon);
}

static void outlive_supervisor(struct process *process)
{
    if (!process->is_supervised || process->unclaimed)
        return;
    process->unclaimed = must(evtimer_new(process->daemon.base, on_unclaimed, &process->daemon));
    timer_start(process->unclaimed, MAX_WAIT_FOR_SUCCESSOR);
    log_info("restarting: this process stays until the new daemon has taken over");
    notify_no_more();
    supervisor_dismiss();
}

static void on_signal(evutil_socket_t number, short what, void *argument)
{
    struct process *process = argument;

    if (number == SIGHUP) {
        changes_hang_up(process->daemon.changes);
    } else if (number == SIGNAL_OUTLIVE) {
        outlive_supervisor(process);
    } else {
        process->interrupted = number == SIGINT && !process->daemon.handover;
        stop(&process->daemon);
    }
}

static void catch_signals(struct process *process)
{
    sigset_t caught;

    sigemptyset(&caught);
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(caught_signals); i++) {
        process->signals[i] =
            must(evsignal_new(process->daemon.base, caught_signals[i], on_signal, process));
        event_add(process->signals[i], NULL);
        sigaddset(&caught, caught_signals[i]);
    }
    pthread_sigmask(SIG_UNBLOCK, &caught, NULL);
}

static void process_end(struct process *process)
{
    struct daemon *daemon = &process->daemon;

    if (daemon->worker) {
        worker_drain(daemon->worker);
        for (size_t i = 0; daemon->policy && i < PART_COUNT; i++)
            if (parts[i]->drain)
                parts[i]->drain(daemon);
        for (size_t i = PART_COUNT; daemon->policy && i-- > 0;)
            if (parts[i]->stop)
                parts[i]->stop(daemon, process->interrupted);
        worker_free(daemon->worker);
    }
    if (daemon->frontend)
        frontend_free(daemon->frontend);
    if (daemon->changes)
        changes_free(daemon->changes, process->interrupted);
    if (daemon->control)
        control_server_close(daemon->control);
    if (daemon->handover)
        handover_free(daemon->handover);
    if (daemon->takeover)
        takeover_free(daemon->takeover);
    if (process->unclaimed)
        event_free(process->unclaimed);
    if (daemon->policy)
        policy_release(daemon->policy);
    for (size_t i = 0; i < COUNT_OF(caught_signals); i++)
        event_free(process->signals[i]);
    event_base_free(daemon->base);
}

static void tune_allocator(void)
{
    struct rlimit space;

    mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
    mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BLOCK);
    /* A thread's own arena takes 64 MiB of a limited address space, at a moment that no check of
     * the room can foresee. */
    if (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY)
        mallopt(M_ARENA_MAX, 1);
}

int daemon_run(const char *policy_path, const struct paths *paths, struct safeguards safeguards,
               struct run_options options, struct error *err)
{
    CLEANUP(process_end)
    struct process process = {.daemon = {.base = must(event_base_new()), .paths = paths},
                              .is_supervised = options.is_supervised};
    struct daemon *daemon = &process.daemon;
    AUTO_FREE char *path = path_absolute(policy_path);

    tune_allocator();
    catch_signals(&process);
    TRY(worker_new(daemon->base, &daemon->worker, err));
    TRY(frontend_new(daemon->base, &daemon->frontend, err));
    if (options.takes_over)
        TRY(takeover_begin(daemon, err));
    if (!daemon->control)
        TRY(control_server_open(daemon->base, paths->socket, daemon_call, daemon, &daemon->control,
                                err));
    daemon->changes = changes_new(daemon, options.watches);
    TRY(changes_start(daemon->changes, path, safeguards, err));
    if (event_base_dispatch(daemon->base) < 0)
        return fail_errno(err, "the event loop failed");
    notify_stopping();
    for (size_t i = 0; i < PART_COUNT; i++)
        if (parts[i]->linger)
            parts[i]->linger(daemon);
    return 0;
}
