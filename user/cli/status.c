#include "cli/status.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/safeguards.h"
#include "packet/pins.h"

static void print_refusal(const json_t *reloads)
{
    double age = seconds_of(clock_wall()) - json_number_at(reloads, "last_refused_at");

    if (json_is_false(json_object_get(reloads, "last_succeeded")))
        say("Warning: the last reload was refused, %s ago: %s", seconds_words(age).text,
            json_text_at(reloads, "last_refusal"));
}

static void print(const json_t *status)
{
    say("rateweir %s is running %s", json_text_at(status, "version"),
        json_text_at(status, "policy"));
    if (*json_text_at(status, "digest"))
        say("Policy's SHA-256: %s", json_text_at(status, "digest"));
    print_refusal(json_object_get(status, "reloads"));
    if (json_flag_at(status, "dry_run"))
        say("Dry run: refusals are counted, and nothing is refused.");
    if (json_object_get(status, "unsaved"))
        say("Warning: the confirmed policy is not kept: %s.", json_text_at(status, "unsaved"));
    if (json_object_get(status, "fallback"))
        say("Warning: %s.", json_text_at(status, "fallback"));
    else if (json_flag_at(status, "reverted"))
        say("The last trial was undone, so the file may not be what is in force.");
    safeguards_print(status);
    status_print_attack(status);
    status_print_packets(status);
    status_print_requests(status);
}

static int run(const struct invocation *invocation, struct error *err)
{
    int code = invocation_call(invocation, json_pack("{ss}", "command", "status"), print, err);
    size_t count = 0;
    AUTO_FREE struct words *names =
        code == -ECONNREFUSED ? pinned_interfaces(invocation->paths.pin_dir, &count) : NULL;

    if (count)
        return fail_within(err, code, "the packet filter is still on %s%s until `rateweir detach`",
                           names[0].text, count > 1 ? " and others" : "");
    return code;
}

const struct command status_command = {
    .name = "status",
    .summary = "show interfaces, counters and memory (the default)",
    .run = run,
};
