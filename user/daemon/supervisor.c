#include "daemon/supervisor.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"

static pid_t supervisor;

static _Noreturn void end_like(int status)
{
    sigset_t none;

    if (WIFSIGNALED(status)) {
        /* The daemon's is the core dump that matters. */
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        raise(WTERMSIG(status));
    }
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
}

static _Noreturn void supervise(pid_t daemon, const sigset_t *signals)
{
    for (;;) {
        siginfo_t info;
        int number = sigwaitinfo(signals, &info), status;

        if (number == SIGCHLD && waitpid(daemon, &status, WNOHANG) == daemon)
            end_like(status);
        if (number == SIGNAL_OUTLIVE && info.si_pid == daemon)
            _exit(EXIT_SUCCESS);
        if (number == SIGTERM && info.si_pid && info.si_pid == getppid())
            kill(daemon, SIGNAL_OUTLIVE);
        else if (number > 0 && number != SIGCHLD && number != SIGNAL_OUTLIVE)
            kill(daemon, number);
    }
}

int supervisor_start(struct error *err)
{
    static const int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGCHLD};
    sigset_t signals, in_daemon;

    sigemptyset(&signals);
    sigaddset(&signals, SIGNAL_OUTLIVE);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    for (size_t i = 0; i < COUNT_OF(passed_on); i++)
        sigaddset(&signals, passed_on[i]);
    sigprocmask(SIG_BLOCK, &signals, &in_daemon);
    supervisor = getpid();

    pid_t daemon = fork();
    if (daemon < 0)
        return fail_errno(err, "cannot start the daemon's process");
    if (daemon > 0)
        supervise(daemon, &signals);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &in_daemon, NULL);
    return getppid() == supervisor ? 0 : fail(err, -ESRCH, "the service's main process has ended");
}

void supervisor_dismiss(void)
{
    prctl(PR_SET_PDEATHSIG, 0);
    if (getppid() == supervisor)
        kill(supervisor, SIGNAL_OUTLIVE);
}
