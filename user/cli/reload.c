#include "base/file.h"
#include "cli/commands.h"
#include "cli/output.h"

static void print(const json_t *result)
{
    say("Reloaded %s.", json_text_at(result, "policy"));
}

static int run(const struct invocation *invocation, struct error *err)
{
    AUTO_FREE char *path = invocation->count ? path_absolute(invocation->arguments[0]) : NULL;

    return invocation_ask(invocation, json_pack("{ssss*}", "command", "reload", "policy", path),
                          print, err);
}

const struct command reload_command = {
    .name = "reload",
    .arguments = "[POLICY]",
    .summary = "swap the policy; a bad one changes nothing",
    .most_arguments = 1,
    .run = run,
};
