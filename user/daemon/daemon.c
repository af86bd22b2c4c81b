#include "daemon/daemon.h"

#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/file.h"
#include "daemon/changes.h"
#include "daemon/notify.h"
#include "serve/frontend.h"

const struct part *const parts[PART_COUNT] = {&engine_part, &frontend_part, &packet_part,
                                              &watch_part};

/* Blocks of this size go back to the kernel when they are freed. Left to itself, glibc raises that
 * bar to the largest block so far, and each thread then keeps the most that a reload has needed. */
enum { LARGE_BLOCK = 256 << 10 };

static const int caught_signals[] = {SIGHUP, SIGINT, SIGTERM};

struct process {
    struct daemon daemon;
    struct control_server *control;
    struct event *signals[COUNT_OF(caught_signals)];
    bool interrupted;
};

static int on_status(struct daemon *daemon, struct call *call, struct error *err)
{
    const char *path = daemon->policy->path;

    json_object_set_new(call->result, "version", json_string(RATEWEIR_VERSION));
    json_object_set_new(call->result, "policy", json_of_bytes(path, strlen(path)));
    json_object_set_new(call->result, "dry_run", json_boolean(daemon->policy->dry_run));
    changes_status(daemon->changes, call->result);
    return 0;
}

static int on_reload(struct daemon *daemon, struct call *call, struct error *err)
{
    const char *path = json_string_value(json_object_get(call->request, "policy"));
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

static int on_call(void *daemon, struct call *call, struct error *err)
{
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

int daemon_call(struct daemon *daemon, struct call *call, struct error *err)
{
    return on_call(daemon, call, err);
}

json_t *daemon_status(struct daemon *daemon)
{
    struct call call = {.command = "status", .result = json_object()};
    struct error unused;

    on_call(daemon, &call, &unused);
    return call.result;
}

struct event *daemon_every(const struct daemon *daemon, nanos interval, event_callback_fn callback,
                           void *context)
{
    struct event *event = must(event_new(daemon->base, -1, EV_PERSIST, callback, context));
    struct timeval timeout = timeval_of(interval);

    event_add(event, &timeout);
    return event;
}

static void on_signal(evutil_socket_t number, short what, void *argument)
{
    struct process *process = argument;

    if (number == SIGHUP) {
        changes_hang_up(process->daemon.changes);
        return;
    }
    process->interrupted = number == SIGINT;
    event_base_loopbreak(process->daemon.base);
}

static void catch_signals(struct process *process)
{
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(caught_signals); i++) {
        process->signals[i] =
            must(evsignal_new(process->daemon.base, caught_signals[i], on_signal, process));
        event_add(process->signals[i], NULL);
    }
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
    if (process->control)
        control_server_close(process->control);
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
    struct process process = {.daemon = {.base = must(event_base_new()), .paths = paths}};
    struct daemon *daemon = &process.daemon;
    AUTO_FREE char *path = path_absolute(policy_path);

    tune_allocator();
    catch_signals(&process);
    TRY(control_server_open(daemon->base, paths->socket, on_call, daemon, &process.control, err));
    TRY(worker_new(daemon->base, &daemon->worker, err));
    TRY(frontend_new(daemon->base, &daemon->frontend, err));
    daemon->changes = changes_new(daemon, options.watches);
    TRY(changes_start(daemon->changes, path, safeguards, err));
    if (event_base_dispatch(daemon->base) < 0)
        return fail_errno(err, "the event loop failed");
    notify_stopping();
    return 0;
}
