#include "cli/client_query.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "engine/request.h"
#include "policy/jwt/token.h"

static void print_attributes(json_t *attributes)
{
    AUTO_FREE char *line = xstrdup("Read as:");
    const char *name;
    json_t *value;

    json_object_foreach (attributes, name, value)
        string_append(&line, " %s=%s", name, json_string_value(value));
    say("%s", line);
}

static void print_tokens(const json_t *result)
{
    const json_t *token;
    size_t i;

    json_array_foreach (json_object_get(result, "tokens"), i, token) {
        AUTO_FREE char *names = json_join(json_object_get(token, "attributes"), " and ");

        if (strcmp(json_text_at(token, "verdict"), jwt_verdict_names[JWT_VALID]) == 0)
            say("The token for %s is valid.", names);
        else
            say("The token for %s is refused: %s.", names, json_text_at(token, "reason"));
    }
}

static void print_admission(const json_t *result)
{
    const json_t *ban = json_object_get(result, "ban");

    if (*json_text_at(result, "list"))
        say("The address is on the %s list.", json_text_at(result, "list"));
    if (ban)
        say("The address is banned: %s, time left %s, reason %s.", json_text_at(ban, "prefix"),
            seconds_at(ban, "expires_in").text, json_text_at(ban, "reason"));
}

static struct words verdict_words(const json_t *decision)
{
    if (json_flag_at(decision, "allowed"))
        return words_printf("allowed");
    if (json_is_null(json_object_get(decision, "retry_after")))
        return words_printf("refused, however long it waits");
    return words_printf("refused for %s", seconds_at(decision, "retry_after").text);
}

static void add_limit(struct table *table, const json_t *limit)
{
    table_cell(table, "  %s", json_text_at(limit, "name"));
    table_cell(table, "%s", json_text_at(limit, "key"));
    table_cell(table, "%s", json_text_at(limit, "rate"));
    if (json_object_get(limit, "limit")) {
        table_cell(table, "%s of %s", count_at(limit, "remaining").text,
                   count_at(limit, "limit").text);
        table_cell(table, "%s", seconds_at(limit, "reset").text);
    } else {
        table_cells(table, "-|-");
    }
    table_cell(table, "%s%s%s", verdict_words(limit).text,
               json_count_at(limit, "cost") > 1
                   ? words_printf(", at a cost of %s", count_at(limit, "cost").text).text
                   : "",
               json_flag_at(limit, "dry_run") ? " (dry run)" : "");
}

static void print_limits(const json_t *limits)
{
    struct table *table = table_new("lllrrl", "  LIMIT|KEY|RATE|LEFT|WHOLE IN|NEXT REQUEST");
    const json_t *limit;
    size_t i;

    puts("Requests:");
    json_array_foreach (limits, i, limit)
        add_limit(table, limit);
    table_print(table);
}

static void print(const json_t *result)
{
    const json_t *limits = json_object_get(result, "requests");
    const json_t *decision = json_object_get(result, "decision");

    print_attributes(json_object_get(result, "attributes"));
    print_tokens(result);
    print_admission(result);
    print_packet_lines(result);
    if (!json_array_size(limits) &&
        json_array_size(json_object_get(json_object_get(result, "packets"), "rules")))
        return;
    if (json_array_size(limits))
        print_limits(limits);
    else
        puts("Requests: no limit applies.");
    say("Such a request would now be %s.", verdict_words(decision).text);
}

static int run(const struct invocation *invocation, struct error *err)
{
    json_t *attributes;

    TRY(attributes_from_arguments(invocation, &attributes, err));
    return invocation_call(invocation,
                           json_pack("{ssso}", "command", "explain", "attributes", attributes),
                           print, err);
}

const struct command explain_command = {
    .name = "explain",
    .arguments = "NAME=VALUE...",
    .summary = "show which rules apply and what is left, charging nothing",
    .least_arguments = 1,
    .most_arguments = REQUEST_MAX_ATTRIBUTES,
    .run = run,
};
