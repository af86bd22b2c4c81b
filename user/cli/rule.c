#include <limits.h>

#include "cli/commands.h"
#include "cli/layers.h"
#include "cli/output.h"
#include "cli/ssh.h"
#include "control/client.h"
#include "packet/live_status.h"
#include "packet/pins.h"

enum { OPTION_FOR, OPTION_FORCE };

/* ---- Writing a rule from words ---- */

static bool is_rule_key(struct text key)
{
    static const char *const keys[] = {"name",        "match", "action",   "per_source",
                                       "per_network", "total", "prefixes", "new_sources",
                                       "dry_run",     "block", "challenge"};

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keyword_equal(words_printf("%.*s", TEXT_ARGS(key)).text, keys[i]))
            return true;
    return false;
}

/* A value is YAML, or a list with commas between. */
static void write_value(FILE *out, struct text value)
{
    bool is_yaml = value.length && strchr("[{\"'", value.data[0]);
    bool is_list = !is_yaml && memchr(value.data, ',', value.length);

    if (is_yaml)
        fprintf(out, "%.*s", TEXT_ARGS(value));
    fputs(is_list ? "[" : "", out);
    for (const char *joint = ""; !is_yaml && value.data; joint = ", ") {
        struct text item = text_cut(&value, ',');
        bool needs_quotes = memchr(item.data, ':', item.length) || *item.data == '!';

        fprintf(out, needs_quotes ? "%s\"%.*s\"" : "%s%.*s", joint, TEXT_ARGS(item));
    }
    fputs(is_list ? "]" : "", out);
}

/* Takes a word's key, and leaves its value. Other filters' names are taken too, lest "sport" be
 * corrected to "port". */
static struct text take_key(struct text *word)
{
    static const char *const names[][2] = {{"proto", "protocol"},
                                           {"sport", "source_port"},
                                           {"dport", "port"},
                                           {"src", "source"},
                                           {"dst", "destination"}};

    if (word->data[0] == '{')
        return TEXT("match");
    if (text_equal(*word, TEXT("drop")))
        return TEXT("action");

    struct text key = text_cut(word, '=');
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_equal(key, text_of(names[i][0])))
            return text_of(names[i][1]);
    return key;
}

static char *join_words(char **words, int count, bool of_rule)
{
    char *text;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));

    for (int i = 0; i < count; i++) {
        struct text value = text_of(words[i]), key = take_key(&value);

        if (is_rule_key(key) != of_rule)
            continue;
        fprintf(out, "%s%.*s: ", ftell(out) ? ", " : "", TEXT_ARGS(key));
        write_value(out, value);
    }
    fclose(out);
    return text;
}

static bool is_whole_rule(char **words, int count)
{
    return count == 1 && words[0][strcspn(words[0], "{:=")] != '=' && strchr(words[0], ':');
}

/* Without the comments and indentation of a rule that is pasted from a list. */
static char *tidy_rule(const char *word)
{
    const char *start = word + strspn(word, " \n-");

    while (*start == '#') {
        start += strcspn(start, "\n");
        start += strspn(start, " \n-");
    }

    struct text text = text_trim(text_of(start));

    return text.data[0] == '{' ? xstrndup(text.data, text.length) : xstrdup(word);
}

/* One rule as a policy writes it, or words such as `port=53 per_source=100/s`. */
static int rule_text(char **words, int count, char **text, struct error *err)
{
    bool acts = false;

    if (is_whole_rule(words, count)) {
        *text = tidy_rule(words[0]);
        return 0;
    }
    for (int i = 0; i < count; i++) {
        struct text value = text_of(words[i]), key = take_key(&value);

        if (!value.data || !key.length || (*words[i] == '{' && !strchr(words[i], '}')))
            return fail(err, -EUSAGE,
                        "\"%s\" is neither KEY=VALUE nor \"drop\"; YAML needs quotes around it all",
                        words[i]);
        acts |=
            is_rule_key(key) && !text_equal(key, TEXT("name")) && !text_equal(key, TEXT("match"));
    }
    if (!acts)
        return fail(err, -EUSAGE,
                    "rule add needs `drop`, or a limit such as per_source=100/s or total=5000/s, "
                    "as in: protocol=udp source_port=123 drop");

    AUTO_FREE char *match = join_words(words, count, false), *rest = join_words(words, count, true);
    *text = *match ? xasprintf("{match: {%s}, %s}", match, rest) : xasprintf("{%s}", rest);
    return 0;
}

/* The error's line and column are in a text that the user has not seen. */
static int fail_in_words(struct error *err)
{
    struct error placed = *err;
    int length = 0;

    sscanf(placed.text, "rule:%*u:%*u: %n", &length);
    return fail(err, -EUSAGE, "%s", placed.text + length);
}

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
