#include "base/file.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/safeguards.h"

static void print(const json_t *result)
{
    say("Reloaded %s.", json_text_at(result, "policy"));
    safeguards_print(result);
}

static int run(const struct invocation *invocation, struct error *err)
{
    AUTO_FREE char *path = invocation->count ? path_absolute(invocation->arguments[0]) : NULL;
    AUTO_JSON *request = json_pack("{ssss*}", "command", "reload", "policy", path);

    TRY(safeguards_add(invocation, request, err));

    int code = invocation_ask(invocation, TAKE(request), print, err);
    AUTO_FREE char *unread = xasprintf("cannot read %s:", path ?: "");

    if (code == -EREMOTE && path && strstr(err->text, unread) && access(path, R_OK) == 0)
        return fail_within(err, code,
                           "the daemon sees less than you do (the service reads "
                           "/etc/rateweir, as the user rateweir)");
    return code;
}

const struct command reload_command = {
    .name = "reload",
    .arguments = "[POLICY]",
    .summary = "swap the policy; a bad one changes nothing",
    .most_arguments = 1,
    .options = {SAFEGUARD_OPTIONS},
    .run = run,
};
