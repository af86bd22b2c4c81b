#include "base/log.h"
#include "cli/commands.h"
#include "cli/safeguards.h"
#include "cli/ssh.h"
#include "daemon/supervisor.h"

enum { OPTION_WATCH = SAFEGUARD_OPTION_COUNT, OPTION_TAKE_OVER, OPTION_SERVICE };

static int run(const struct invocation *invocation, struct error *err)
{
    const char *path = invocation->arguments[0];
    CLEANUP(safeguards_clear) struct safeguards safeguards = {0};
    struct run_options options = {
        .watches = invocation->options[OPTION_WATCH],
        .takes_over = invocation->options[OPTION_TAKE_OVER] || invocation->options[OPTION_SERVICE],
        .is_supervised = invocation->options[OPTION_SERVICE],
    };

    TRY(safeguards_read(invocation, &safeguards, err));
    safeguards.find_logins = ssh_login_connections;
    if (invocation->json)
        log_use_json();
    if (options.is_supervised)
        TRY(supervisor_start(err));
    TRY(log_start_queue(err));

    int code = daemon_run(path, &invocation->paths, safeguards, options, err);
    bool logs_failure = code < 0 && invocation->json;

    if (logs_failure)
        log_error("%s", err->text);
    log_flush(SECOND);
    if (logs_failure)
        exit(EXIT_FAILURE);
    return code;
}

const struct command run_command = {
    .name = "run",
    .arguments = "POLICY",
    .summary = "run the daemon in the foreground",
    .least_arguments = 1,
    .most_arguments = 1,
    .options = {SAFEGUARD_OPTIONS,
                [OPTION_WATCH] = {"watch", NULL, "reload when the policy or its files change"},
                [OPTION_TAKE_OVER] = {"take-over", NULL, "replace the running daemon, with no gap"},
                [OPTION_SERVICE] = {"service", NULL, "for the systemd unit: restart with no gap"}},
    .run = run,
};
