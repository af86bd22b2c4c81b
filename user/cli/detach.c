#include "cli/commands.h"
#include "cli/output.h"

static void print(const json_t *result)
{
    say("Detached.");
}

static int run(const struct invocation *invocation, struct error *err)
{
    return invocation_ask(invocation, json_pack("{ss}", "command", "detach"), print, err);
}

const struct command detach_command = {
    .name = "detach",
    .summary = "remove the packet filter, with or without a daemon",
    .run = run,
};
