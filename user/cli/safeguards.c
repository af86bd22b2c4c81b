#include "cli/safeguards.h"

#include "cli/output.h"
#include "cli/ssh.h"

int safeguards_read(const struct invocation *invocation, struct safeguards *safeguards,
                    struct error *err)
{
    safeguards->unattended = invocation->options[OPTION_UNATTENDED];
    safeguards->force = invocation->options[OPTION_FORCE];
    if (!safeguards->force)
        safeguards->ssh = safeguards->unattended ? ssh_login_connections() : ssh_own_connection();
    return invocation_duration(invocation, OPTION_REVERT_AFTER, 100 * MILLISECOND,
                               &safeguards->revert_after, err);
}

void safeguards_clear(struct safeguards *safeguards)
{
    free(TAKE(safeguards->ssh));
}

int safeguards_add(const struct invocation *invocation, json_t *request, struct error *err)
{
    CLEANUP(safeguards_clear) struct safeguards safeguards = {0};

    TRY(safeguards_read(invocation, &safeguards, err));
    json_set_seconds(request, "revert_after", safeguards.revert_after);
    json_object_set_new(request, "ssh", json_string(safeguards.ssh));
    json_set_flag(request, "unattended", safeguards.unattended);
    json_set_flag(request, "force", safeguards.force);
    return 0;
}

void safeguards_print(const json_t *result)
{
    if (json_object_get(result, "reverts_in"))
        say("On trial: undone in %s unless you run `rateweir confirm`.",
            seconds_at(result, "reverts_in").text);
}
