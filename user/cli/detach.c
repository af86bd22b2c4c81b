#include "cli/commands.h"
#include "cli/output.h"
#include "control/client.h"
#include "daemon/detach_note.h"
#include "packet/filter.h"
#include "packet/pins.h"

/* A daemon that takes longer is frozen or busy, and whoever detaches is in a hurry. */
#define TIMEOUT (3 * SECOND)

static void print(const json_t *result)
{
    uint64_t count = json_count_at(result, "detached");

    if (count)
        say("Detached from %s interface%s.", count_words(count).text, count == 1 ? "" : "s");
    else
        say("Nothing was attached.");
}

static int detach_without_daemon(const struct paths *paths, json_t **result, struct error *err)
{
    const char *pin_dir = paths->pin_dir;
    AUTO_CLOSE int lock = -1;
    size_t count = 0;

    if (access(pin_dir, F_OK) == 0 || errno != ENOENT) {
        TRY(pins_lock(pin_dir, &lock, err));
        count = filter_remove(pin_dir);
    }
    detach_note_set(paths, true);
    *result = json_pack("{si}", "detached", (int)count);
    return 0;
}

/* The request waits in the daemon's socket, so it learns of this when it goes on. */
static int detach_despite_daemon(const struct paths *paths, json_t **result, struct error *err)
{
    size_t left = 0, count = filter_remove(paths->pin_dir);

    free(pinned_interfaces(paths->pin_dir, &left));
    if (left > 0 || (access(paths->pin_dir, W_OK) && errno != ENOENT))
        return fail_within(err, -EACCES, "cannot detach without the daemon; try sudo");
    detach_note_set(paths, true);
    *result = json_pack("{siss}", "detached", (int)count, "warning", "the daemon does not answer");
    return 0;
}

static int run(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON *request = json_pack("{ss}", "command", "detach"), *result = NULL;
    int code = control_call_within(invocation->paths.socket, request, TIMEOUT, &result, err);

    if (code == -ECONNREFUSED)
        code = detach_without_daemon(&invocation->paths, &result, err);
    else if (code == -ETIMEDOUT)
        code = detach_despite_daemon(&invocation->paths, &result, err);
    TRY(code);
    invocation_print(invocation, result, print);
    return 0;
}

const struct command detach_command = {
    .name = "detach",
    .summary = "remove the packet filter, with or without a daemon",
    .run = run,
};
