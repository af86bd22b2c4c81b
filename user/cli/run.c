#include "cli/commands.h"
#include "cli/safeguards.h"

static int run(const struct invocation *invocation, struct error *err)
{
    struct daemon_options options = {.policy_path = invocation->arguments[0],
                                     .paths = &invocation->paths};

    TRY(safeguards_read(invocation, &options.safeguards, err));
    return daemon_run(&options, err);
}

const struct command run_command = {
    .name = "run",
    .arguments = "POLICY",
    .summary = "run the daemon in the foreground",
    .least_arguments = 1,
    .most_arguments = 1,
    .options = {SAFEGUARD_OPTIONS},
    .run = run,
};
