#include "cli/commands.h"
#include "cli/output.h"
#include "control/client.h"
#include "daemon/trial_record.h"
#include "packet/filter.h"
#include "packet/pins.h"

static void print(const json_t *result)
{
    uint64_t count = json_count_at(result, "detached");

    if (count)
        say("Detached from %s interface%s.", count_words(count).text, count == 1 ? "" : "s");
    else
        say("Nothing was attached.");
}

static int detach_alone(const struct paths *paths, json_t **result, struct error *err)
{
    const char *pin_dir = paths->pin_dir;
    AUTO_CLOSE int lock = -1;
    size_t count = 0;

    if (access(pin_dir, F_OK) == 0 || errno != ENOENT) {
        TRY(pins_lock(pin_dir, &lock, err));
        count = filter_remove(pin_dir);
    }
    trial_record_forget_confirmed(paths);
    *result = json_pack("{si}", "detached", (int)count);
    return 0;
}

static int run(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON *request = json_pack("{ss}", "command", "detach"), *result = NULL;
    int code = control_call(invocation->paths.socket, request, &result, err);

    TRY(code == -ECONNREFUSED ? detach_alone(&invocation->paths, &result, err) : code);
    invocation_print(invocation, result, print);
    return 0;
}

const struct command detach_command = {
    .name = "detach",
    .summary = "remove the packet filter, with or without a daemon",
    .run = run,
};
