#include "cli/check.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/ssh.h"
#include "daemon/guard.h"

static void print_rules(const char *title, const json_t *rules)
{
    const json_t *rule;
    size_t i;

    if (json_array_size(rules))
        printf("\n%s\n", title);
    json_array_foreach (rules, i, rule)
        say("  %s: %s", json_text_at(rule, "name"), json_text_at(rule, "does"));
}

static void print(const json_t *result)
{
    say("%s is valid.", json_text_at(result, "policy"));
    say_each("%s", json_object_get(result, "notes"));
    print_rules("Packets (the first rule that matches decides; no match passes):",
                json_object_get(result, "packets"));
    print_rules("Requests (every limit that matches must agree):",
                json_object_get(result, "requests"));
}

static void warn_of_lockout(const struct policy *policy, json_t *result)
{
    AUTO_FREE char *connection = ssh_own_connection();
    CLEANUP(guard_clear) struct guard guard = guard_of(connection);
    struct error harm;

    if (guard_check_policy(&guard, policy, &harm) < 0)
        json_object_set_new(result, "warning", json_sprintf("on this host, %s", harm.text));
}

static int run(const struct invocation *invocation, struct error *err)
{
    const char *path = invocation->arguments[0];
    AUTO_POLICY struct policy *policy = NULL;

    TRY(policy_load(path, &policy, err));

    AUTO_JSON *result = json_pack("{so sb s[] s[] s[]}", "policy", json_of_string(path), "valid",
                                  true, "notes", "packets", "requests");
    check_note(policy, json_object_get(result, "notes"));
    check_describe_packets(policy, json_object_get(result, "packets"));
    check_describe_requests(policy, json_object_get(result, "requests"));
    warn_of_lockout(policy, result);
    invocation_print(invocation, result, print);
    return 0;
}

const struct command check_command = {
    .name = "check",
    .arguments = "POLICY",
    .summary = "validate a policy and say what it will do",
    .least_arguments = 1,
    .most_arguments = 1,
    .run = run,
};
