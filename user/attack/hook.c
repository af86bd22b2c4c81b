#include "attack/hook.h"

#include <fcntl.h>
#include <paths.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"

enum { MOST_WAITING = 16, KEPT_OUTPUT = 300, POLL_MILLISECONDS = 20 };

struct hooks {
    struct event_base *base;
    struct worker *worker; /* made for the first */
    char *environment[3];
    size_t waiting;
    uint64_t failures;
    _Atomic nanos deadline; /* for all, once the daemon is stopping */
};

struct hook_run {
    struct hooks *hooks;
    struct policy *policy;
    json_t *input;
    char output[KEPT_OUTPUT + 1];
    size_t output_length;
    int code;
    struct error err;
};

struct hooks *hooks_new(struct event_base *base, const char *socket)
{
    struct hooks *hooks = xcalloc(1, sizeof *hooks);
    AUTO_FREE char *path = path_absolute(socket);

    hooks->base = base;
    hooks->environment[0] = xasprintf("PATH=%s", getenv("PATH") ?: _PATH_STDPATH);
    hooks->environment[1] = xasprintf("RATEWEIR_SOCKET=%s", path);
    hooks->deadline = INT64_MAX;
    return hooks;
}

void hooks_free(struct hooks *hooks)
{
    hooks->deadline = clock_monotonic() + SECOND;
    if (hooks->worker)
        worker_free(hooks->worker);
    for (char **variable = hooks->environment; *variable; variable++)
        free(*variable);
    free(hooks);
}

/* Both steps concern only this thread and its children. Without the second, a child of root's would
 * get every capability back. */
static int drop_privileges(struct error *err)
{
    cap_t none = must(cap_init());
    bool dropped = cap_set_proc(none) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0;
    int code = dropped ? 0 : fail_errno(err, "cannot drop its privileges");

    cap_free(none);
    return code;
}

/* In a session of its own, so that all that it starts can be ended with it. */
static int spawn(const struct hook_run *run, int input, int output, pid_t *child, struct error *err)
{
    char *const *words = run->policy->attacks.hook;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t signals;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);

    int failure =
        posix_spawn(child, words[0], &actions, &attributes, words, run->hooks->environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure ? fail(err, -failure, "cannot start it: %s", strerror(failure)) : 0;
}

/* Waits briefly for more, and keeps the start. At its end, the output is no longer polled. */
static void read_output(struct hook_run *run, struct pollfd *output, int milliseconds)
{
    char bytes[4096];

    if (poll(output, 1, milliseconds) <= 0)
        return;

    ssize_t length = read(output->fd, bytes, sizeof bytes);
    if (length <= 0)
        output->fd = -1;
    for (ssize_t i = 0; i < length && run->output_length < KEPT_OUTPUT; i++)
        run->output[run->output_length++] = bytes[i];
}

static int await(struct hook_run *run, pid_t child, int output_fd, struct error *err)
{
    struct pollfd output = {output_fd, POLLIN, 0};
    nanos deadline = clock_monotonic() + HOOK_TIMEOUT;
    int status = 0;

    while (waitpid(child, &status, WNOHANG) == 0) {
        nanos now = clock_monotonic();

        if (now >= deadline || now >= run->hooks->deadline) {
            kill(-child, SIGKILL);
            waitpid(child, &status, 0);
            return now >= deadline ? fail(err, -ETIMEDOUT, "it was killed after %s",
                                          duration_words(HOOK_TIMEOUT).text)
                                   : fail(err, -ECANCELED, "it was killed, as the daemon stops");
        }
        read_output(run, &output, POLL_MILLISECONDS);
    }
    read_output(run, &output, 0);
    if (WIFSIGNALED(status))
        return fail(err, -EIO, "it was ended by signal %d", WTERMSIG(status));
    return status ? fail(err, -EIO, "it exited with status %d", WEXITSTATUS(status)) : 0;
}

/* The input is a file in memory, so nothing waits for a hook that does not read it. */
static int execute(struct hook_run *run, struct error *err)
{
    AUTO_CLOSE int input = memfd_create("report", MFD_CLOEXEC);
    int ends[2];
    pid_t child;

    if (clock_monotonic() >= run->hooks->deadline)
        return fail(err, -ECANCELED, "it was not run, as the daemon stops");
    TRY(drop_privileges(err));
    if (input < 0 || json_dumpfd(run->input, input, JSON_COMPACT | JSON_STYLE) ||
        write(input, "\n", 1) != 1 || lseek(input, 0, SEEK_SET) || pipe2(ends, O_CLOEXEC))
        return fail_errno(err, "cannot give it the report");

    AUTO_CLOSE int output = ends[0];
    int code = spawn(run, input, ends[1], &child, err);
    close(ends[1]);
    return code < 0 ? code : await(run, child, output, err);
}

static void work(void *context)
{
    struct hook_run *run = context;

    run->code = execute(run, &run->err);
}

static void finish(void *context)
{
    AUTO_FREE struct hook_run *run = context;
    struct text output = text_trim((struct text){run->output, run->output_length});

    if (run->code < 0) {
        run->hooks->failures++;
        log_error("the attack hook %s failed: %s%s%.*s", run->policy->attacks.hook[0],
                  run->err.text, output.length ? ": " : "", TEXT_ARGS(output));
    }
    run->hooks->waiting--;
    json_decref(run->input);
    policy_release(run->policy);
}

static int make_room(struct hooks *hooks, struct error *err)
{
    if (hooks->waiting > MOST_WAITING)
        return fail(err, -EBUSY, "it was not run, since %d earlier runs still wait", MOST_WAITING);
    return hooks->worker ? 0 : worker_new(hooks->base, &hooks->worker, err);
}

void hooks_run(struct hooks *hooks, struct policy *policy, const json_t *input)
{
    if (!policy->attacks.hook)
        return;

    struct hook_run *run = xcalloc(1, sizeof *run);
    *run = (struct hook_run){
        .hooks = hooks, .policy = policy_hold(policy), .input = must(json_deep_copy(input))};
    hooks->waiting++;
    run->code = make_room(hooks, &run->err);
    if (run->code < 0)
        finish(run);
    else
        worker_submit(hooks->worker, work, finish, run);
}

uint64_t hooks_failures(const struct hooks *hooks)
{
    return hooks->failures;
}
