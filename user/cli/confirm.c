#include "cli/commands.h"
#include "cli/output.h"
#include "control/client.h"

static void print(const json_t *result)
{
    if (json_object_get(result, "policy"))
        say("Confirmed %s.", json_text_at(result, "policy"));
    say_each("Confirmed the ban of %s.", json_object_get(result, "bans"));
}

static int run(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON *request = json_pack("{ss}", "command", "confirm"), *result = NULL;

    TRY(control_call(invocation->paths.socket, request, &result, err));
    if (!json_object_size(result))
        return fail(err, -ENOENT, "nothing is on trial; if it was, it has been undone already");
    invocation_print(invocation, result, print);
    return 0;
}

const struct command confirm_command = {
    .name = "confirm",
    .summary = "keep a change that was made with --revert-after",
    .run = run,
};
