#include <limits.h>

#include "cli/check.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/rule_words.h"
#include "cli/ssh.h"
#include "control/client.h"
#include "packet/live_status.h"
#include "packet/pins.h"

enum { OPTION_FOR, OPTION_FORCE };

/* ---- Printing ---- */

static const char *name_at(const json_t *rule)
{
    return without_live_prefix(json_text_at(rule, "name"));
}

static void print_added(const json_t *result)
{
    const json_t *added = json_object_get(result, "added");
    AUTO_LIVE_RULE struct live_rule *rule = NULL;
    struct error err;

    if (live_rule_parse(json_text_at(added, "rule"), name_at(added), &rule, &err))
        return;

    AUTO_JSON *described = check_describe_packet_rule(live_rule_of(rule));
    say("%s %s for %s: %s", json_flag_at(result, "replaced") ? "Replaced" : "Added", name_at(added),
        seconds_at(added, "expires_in").text, json_text_at(described, "does"));
    say("`rateweir rule remove %s` ends it sooner.", name_at(added));
}

static void print_list(const json_t *result)
{
    const json_t *rules = json_object_get(result, "rules"), *rule;
    size_t i;

    if (!json_array_size(rules)) {
        say("There are no live rules.");
        return;
    }

    struct table *table = table_new("lrrrl", "NAME|TIME LEFT|PASSED|DROPPED|RULE");
    json_array_foreach (rules, i, rule) {
        table_cell(table, "%s%s", name_at(rule), json_flag_at(rule, "dry_run") ? " (dry run)" : "");
        table_cell(table, "%s", seconds_at(rule, "expires_in").text);
        table_cell(table, "%s", count_at(rule, "passed").text);
        table_cell(table, "%s", count_at(rule, "dropped").text);
        table_cell(table, "%s", json_text_at(rule, "rule"));
    }
    table_print(table);
}

static void print_removed(const json_t *result)
{
    const json_t *rule;
    size_t i;

    json_array_foreach (json_object_get(result, "removed"), i, rule)
        say("Removed %s, which %s %s.", name_at(rule),
            json_flag_at(rule, "dry_run") ? "would have dropped" : "dropped",
            count_at(rule, "dropped").text);
}

/* ---- The commands ---- */

/* The error's line and column are in a text that the user has not seen. */
static int fail_in_words(struct error *err)
{
    struct error placed = *err;
    int length = 0;

    sscanf(placed.text, "rule:%*u:%*u: %n", &length);
    return fail(err, -EUSAGE, "%s", placed.text + length);
}

static int add(const struct invocation *invocation, struct error *err)
{
    const char *term = invocation->options[OPTION_FOR] ?: "1h";
    AUTO_FREE char *text = NULL;
    AUTO_FREE char *ssh = invocation->options[OPTION_FORCE] ? NULL : ssh_own_connection();
    AUTO_LIVE_RULE struct live_rule *rule = NULL;
    nanos duration;

    if (live_duration_parse(term, &duration, err))
        return fail_within(err, -EUSAGE, "--for");
    TRY(rule_text(invocation->arguments + 1, invocation->count - 1, &text, err));
    if (live_rule_parse(text, "new", &rule, err))
        return is_whole_rule(invocation->arguments + 1, invocation->count - 1) ? -EUSAGE
                                                                               : fail_in_words(err);
    return invocation_call(
        invocation,
        json_pack("{ss ss ss ss*}", "command", "rule add", "rule", text, "for", term, "ssh", ssh),
        print_added, err);
}

/* The filter outlives the daemon, and so does a rule that does harm. */
static int answer_from_pins(const char *pin_dir, const json_t *names, json_t **result,
                            struct error *err)
{
    CLEANUP(maps_close) struct filter_maps maps;
    AUTO_CLOSE int lock = -1;
    json_t *removed;

    TRY(maps_open_running(pin_dir, &maps, err));
    TRY(pins_lock(pin_dir, &lock, err));
    if (!names) {
        *result = json_pack("{so}", "rules", live_rules_json(&maps, clock_boot()));
        return 0;
    }
    TRY(live_rules_remove_named(&maps, names, clock_boot(), &removed, err));
    *result = json_pack("{so}", "removed", removed);
    return 0;
}

/* `names` is NULL for a list. */
static int list_or_remove(const struct invocation *invocation, json_t *names, struct error *err)
{
    AUTO_JSON *result = NULL,
              *request = json_pack("{ss so*}", "command", names ? "rule remove" : "rule list",
                                   "names", names);
    int code = control_call(invocation->paths.socket, request, &result, err);

    if (code == -ECONNREFUSED)
        code = answer_from_pins(invocation->paths.pin_dir, names, &result, err);
    TRY(code);
    invocation_print(invocation, result, names ? print_removed : print_list);
    return 0;
}

static int run(const struct invocation *invocation, struct error *err)
{
    const char *verb = invocation->count ? invocation->arguments[0] : "list";

    if (strcmp(verb, "add") == 0)
        return add(invocation, err);
    if (strcmp(verb, "list") != 0 && strcmp(verb, "remove") != 0)
        return fail(err, -EUSAGE, "rule takes add, list or remove, not \"%s\"", verb);
    if (invocation->options[OPTION_FOR] || invocation->options[OPTION_FORCE])
        return fail(err, -EUSAGE, "--for and --force go with `rule add`");
    if (strcmp(verb, "list") == 0)
        return invocation->count > 1 ? fail(err, -EUSAGE, "rule list takes no name")
                                     : list_or_remove(invocation, NULL, err);
    if (invocation->count < 2)
        return fail(err, -EUSAGE, "rule remove needs a name; `rateweir rule list` shows them");

    json_t *names = json_array();
    for (int i = 1; i < invocation->count; i++)
        json_array_append_new(names, json_of_string(invocation->arguments[i]));
    return list_or_remove(invocation, names, err);
}

const struct command rule_command = {
    .name = "rule",
    .arguments = "add|list|remove ...",
    .summary = "drop or limit packets at once, for a time",
    .examples = "  rateweir rule add protocol=udp source_port=123 drop --for 10min\n"
                "  rateweir rule add name=web port=80,443 syn=true per_source=50/s\n"
                "  rateweir rule add '{match: {protocol: udp, length: 1200}, total: 1000/s}'\n"
                "  rateweir rule list\n"
                "  rateweir rule remove web\n",
    .most_arguments = INT_MAX,
    .options = {[OPTION_FOR] = {"for", "DURATION", "how long it lasts (default 1h)"},
                [OPTION_FORCE] = {"force", NULL, "even if it may cut off your SSH"}},
    .run = run,
};
