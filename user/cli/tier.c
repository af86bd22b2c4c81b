#include "cli/asking.h"
#include "cli/commands.h"
#include "cli/output.h"

static void print_set(const json_t *result)
{
    say("%s is now in the tier %s.", json_text_at(result, "customer"),
        json_text_at(result, "tier"));
}

static void print_unset(const json_t *result)
{
    say("%s has the policy's tier again.", json_text_at(result, "customer"));
}

static void print_list(const json_t *result)
{
    const json_t *changes = json_object_get(result, "tiers"), *change;
    size_t i;

    if (json_array_size(changes) == 0) {
        puts("No tier has been set by command; the policy decides them all.");
        return;
    }

    struct table *table = table_new("ll");
    table_titles(table, "CUSTOMER|TIER");
    json_array_foreach (changes, i, change) {
        table_cell(table, "%s", json_text_at(change, "customer"));
        table_cell(table, "%s%s", json_text_at(change, "tier"),
                   json_flag_at(change, "ignored") ? " (ignored: not in the policy)" : "");
    }
    table_print(table);
}

static int by_customer(const void *a, const void *b)
{
    return strcmp(json_text_at(*(json_t *const *)a, "customer"),
                  json_text_at(*(json_t *const *)b, "customer"));
}

static int run(const struct invocation *invocation, struct error *err)
{
    char **words = invocation->arguments;
    AUTO_JSON *result = NULL;

    if (invocation->count == 3 && strcmp(words[0], "set") == 0)
        return invocation_ask(
            invocation,
            json_pack("{ssssss}", "command", "tier-set", "customer", words[1], "tier", words[2]),
            print_set, err);
    if (invocation->count == 2 && strcmp(words[0], "unset") == 0)
        return invocation_ask(invocation,
                              json_pack("{ssss}", "command", "tier-unset", "customer", words[1]),
                              print_unset, err);
    if (invocation->count != 1 || strcmp(words[0], "list") != 0)
        return fail(err, -EUSAGE, "tier needs: set CUSTOMER TIER, unset CUSTOMER, or list");
    TRY(listing_fetch(invocation, "tier-list", "tiers", by_customer, &result, err));
    invocation_print(invocation, result, print_list);
    return 0;
}

const struct command tier_command = {
    .name = "tier",
    .arguments = "set|unset|list ...",
    .summary = "change plans: set CUSTOMER TIER, unset CUSTOMER, list",
    .most_arguments = 3,
    .run = run,
};
