#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/pairs.h"
#include "policy/syntax/quantity.h"

#define LIMITS "limits."

static const char *tier_text(const json_t *customer)
{
    const char *tier = json_text_at(json_object_get(customer, "account") ?: customer, "tier");

    return *tier ? tier : "(none)";
}

static void print_pairs(const json_t *customer, const char *key, const char *title)
{
    AUTO_FREE char *text = pairs_text(json_object_get(customer, key));

    if (*text)
        say("  %s: %s", title, text);
}

static void print_customer(const json_t *customer)
{
    const json_t *account = json_object_get(customer, "account"), *credit;
    const char *from = json_text_at(account ?: customer, "tier_from");
    size_t i;

    say("%s=%s", json_text_at(customer, "named_by"), json_text_at(customer, "id"));
    say("  Tier%s: %s%s%s", account ? " of its account" : "", tier_text(customer),
        *from ? ", by " : "", from);
    print_pairs(customer, "attributes", "Attributes");
    print_pairs(customer, "limits", "Limits of its own");
    if (json_count_at(customer, "month_starts_on") > 1)
        say("  Its month starts on day %s", count_at(customer, "month_starts_on").text);
    json_array_foreach (json_object_get(customer, "credits"), i, credit)
        say("  Credit: %s of %s until %s (%s)", count_at(credit, "amount").text,
            json_text_at(credit, "limit"), json_text_at(credit, "expires_at"),
            json_text_at(credit, "idempotency_key"));
}

static void print_deleted(const json_t *result)
{
    say("Deleted %s=%s.%s", json_text_at(result, "named_by"), json_text_at(result, "id"),
        json_flag_at(result, "still_listed") ? " The policy still lists it." : "");
}

static char *customer_cells(const json_t *customer)
{
    AUTO_FREE char *attributes = pairs_text(json_object_get(customer, "attributes"));
    AUTO_FREE char *limits = pairs_text(json_object_get(customer, "limits"));

    return xasprintf("%s|%s|%s%s%s", json_text_at(customer, "named_by"), tier_text(customer),
                     attributes, *attributes && *limits ? " " : "", limits);
}

static const struct listing customers = {
    .command = "customer-list",
    .key = "customers",
    .name = "id",
    .kind = "named_by",
    .compare = strcmp,
    .titles = "NAME|KIND|TIER|ATTRIBUTES AND LIMITS",
    .alignment = "llll",
    .cells = customer_cells,
    .if_empty = "No customer has been added or changed by command.",
};

static int read_count(const char *name, const char *text, json_t **value, struct error *err)
{
    uint64_t count;

    if (count_parse(text, &count, err) < 0)
        return fail_within(err, -EUSAGE, "%s", name);
    *value = json_integer((json_int_t)count);
    return 0;
}

static int read_value(const char *name, const char *text, json_t **value, struct error *err)
{
    const char *burst = string_after(name, LIMITS) ? strstr(text, BURST) : NULL;
    json_t *size = NULL;

    if (*text && strcmp(name, "month_starts_on") == 0)
        return read_count(name, text, value, err);
    if (burst)
        TRY(read_count(name, burst + strlen(BURST), &size, err));
    *value = burst   ? json_pack("{ss% so}", "rate", text, (size_t)(burst - text), "burst", size)
             : *text ? json_string(text)
                     : json_null();
    return 0;
}

static int add_field(const char *argument, json_t *request, struct error *err)
{
    struct text rest = text_of(argument), written = text_cut(&rest, '=');
    AUTO_FREE char *name = xstrndup(written.data, written.length);
    json_t *object = json_object_get(request, "attributes"), *value = NULL;
    const char *key = name;

    if (!rest.data || !*name)
        return fail(err, -EUSAGE,
                    "write each change as NAME=VALUE, such as tier=pro, org=acme, "
                    "limits.quota=5000/month or month_starts_on=15");
    if (strcmp(name, "tier") == 0 || strcmp(name, "month_starts_on") == 0) {
        object = request;
    } else if (string_after(name, LIMITS)) {
        object = json_object_get(request, "limits");
        key += strlen(LIMITS);
    }
    if (json_object_get(object, key))
        return fail(err, -EUSAGE, "%s is given twice", name);
    TRY(read_value(name, rest.data, &value, err));
    return json_object_set_new(object, key, value) ? fail_not_utf8(err) : 0;
}

static int run_set(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON *request = json_pack("{ss ss s{} s{}}", "command", "customer-set", "customer",
                                   invocation->arguments[1], "attributes", "limits");

    for (int i = 2; request && i < invocation->count; i++)
        TRY(add_field(invocation->arguments[i], request, err));
    return invocation_call(invocation, json_incref(request), print_customer, err);
}

static int run(const struct invocation *invocation, struct error *err)
{
    const char *verb = invocation->count > 0 ? invocation->arguments[0] : "";
    bool is_get = strcmp(verb, "get") == 0;

    if (invocation->count >= 2 && strcmp(verb, "set") == 0)
        return run_set(invocation, err);
    if (invocation->count == 2 && (is_get || strcmp(verb, "delete") == 0))
        return invocation_call(invocation,
                               json_pack("{ss+ ss}", "command", "customer-", verb, "customer",
                                         invocation->arguments[1]),
                               is_get ? print_customer : print_deleted, err);
    if (invocation->count != 1 || strcmp(verb, "list") != 0)
        return fail(err, -EUSAGE,
                    "customer needs: set NAME FIELD=VALUE..., get NAME, delete NAME, or list");
    return listing_print(invocation, &customers, err);
}

const struct command customer_command = {
    .name = "customer",
    .arguments = "set|get|delete|list ...",
    .summary = "manage accounts and keys: set NAME tier=pro org=acme",
    .most_arguments = 256,
    .run = run,
};
