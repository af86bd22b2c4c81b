#include "base/log.h"
#include "cli/commands.h"
#include "cli/safeguards.h"
#include "cli/ssh.h"

enum { OPTION_WATCH = SAFEGUARD_OPTION_COUNT };

static int run(const struct invocation *invocation, struct error *err)
{
    const char *path = invocation->arguments[0];
    CLEANUP(safeguards_clear) struct safeguards safeguards = {0};
    struct run_options options = {.watches = invocation->options[OPTION_WATCH]};

    TRY(safeguards_read(invocation, &safeguards, err));
    safeguards.find_logins = ssh_login_connections;
    if (invocation->json)
        log_use_json();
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
    .options = {SAFEGUARD_OPTIONS, [OPTION_WATCH] = {"watch", NULL,
                                                     "reload when the policy or its files change"}},
    .run = run,
};
