#include "cli/output.h"
#include "cli/status.h"

static void add_limit(struct table *table, const json_t *limit)
{
    table_cell(table, "%s", json_text_at(limit, "name"));
    table_cell(table, "%s", count_at(limit, "allowed").text);
    if (json_flag_at(limit, "dry_run"))
        table_cell(table, "(dry run) %s", count_at(limit, "would_deny").text);
    else
        table_cell(table, "%s", count_at(limit, "denied").text);
    table_cell(table, "%s", count_at(limit, "missing_key").text);
    table_cell(table, "%s", count_at(limit, "bans").text);
}

static void print_limits(const json_t *limits, const json_t *throttle)
{
    struct table *table = table_new("lrrrr", "REQUEST LIMIT|ALLOWED|DENIED|WITHOUT KEY|BANS");
    const json_t *limit;
    size_t i;

    putchar('\n');
    json_array_foreach (limits, i, limit)
        add_limit(table, limit);
    if (throttle)
        add_limit(table, throttle);
    table_print(table);
}

static struct words mebibytes(uint64_t bytes)
{
    if (bytes < 1 << 20)
        return words_printf("%.0f KiB", (double)bytes / (1 << 10));
    return words_printf("%.1f MiB", (double)bytes / (1 << 20));
}

static void print_tickets(const json_t *tickets)
{
    if (json_count_at(tickets, "issued") || json_count_at(tickets, "settled") ||
        json_count_at(tickets, "refused"))
        say("Tickets: %s issued, %s settled, %s settled again or too late, %s refused",
            count_at(tickets, "issued").text, count_at(tickets, "settled").text,
            count_at(tickets, "repeated").text, count_at(tickets, "refused").text);
}

static void print_store(const json_t *store)
{
    say("Request memory: %s of %s; keys: %s, and %s evicted",
        mebibytes(json_count_at(store, "bytes")).text,
        mebibytes(json_count_at(store, "max_bytes")).text, count_at(store, "keys").text,
        count_at(store, "evictions").text);
}

static void print_fleet(const json_t *store)
{
    const json_t *servers = json_object_get(store, "servers");
    const char *deployment = json_text_at(store, "deployment");
    struct words where = words_printf("%s", json_text_at(json_array_get(servers, 0), "address"));

    if (json_array_size(servers) > 1)
        where = words_printf("%zu shards", json_array_size(servers));
    if (json_flag_at(store, "degraded"))
        say("Store: DEGRADED (on_error: %s): %s", json_text_at(store, "on_error"),
            json_text_at(store, "cause"));
    else if (*deployment)
        say("Store: Redis, %s, %s", deployment, where.text);
    else
        say("Store: connecting");
    say("Store decisions: %s by Redis, %s known denials, %s without Redis",
        count_at(store, "asked").text, count_at(store, "known_denials").text,
        count_at(store, "fallbacks").text);
    if (json_count_at(store, "owed_keys") || json_count_at(store, "unshared"))
        say("Waiting for Redis: keys with usage %s, changes of ban or tier %s",
            count_at(store, "owed_keys").text, count_at(store, "unshared").text);
    if (json_count_at(store, "owed_dropped"))
        say("Warning: the usage of %s keys had no room to wait for Redis, which may count less",
            count_at(store, "owed_dropped").text);
}

static void print_billing(const json_t *meter, const json_t *api)
{
    if (meter)
        say("Usage for invoices: %s of %s", mebibytes(json_count_at(meter, "bytes")).text,
            mebibytes(json_count_at(meter, "max_bytes")).text);
    if (json_count_at(api, "done") || json_count_at(api, "refused") ||
        json_count_at(api, "unauthorized") || json_count_at(api, "failed"))
        say("API calls: %s done, %s refused, %s without the token, %s failed",
            count_at(api, "done").text, count_at(api, "refused").text,
            count_at(api, "unauthorized").text, count_at(api, "failed").text);
}

static void print_customers(const json_t *customers)
{
    if (json_count_at(customers, "listed") || json_count_at(customers, "tier_changes"))
        say("Customers: %s listed, %s with a tier set by command",
            count_at(customers, "listed").text, count_at(customers, "tier_changes").text);
    if (json_count_at(customers, "members"))
        say("Members of accounts: %s listed", count_at(customers, "members").text);
    if (json_count_at(customers, "set_by_command"))
        say("Customers and members added or changed by command: %s",
            count_at(customers, "set_by_command").text);
    if (json_count_at(customers, "tier_changes_ignored"))
        say("Warning: %s of those tiers are not in this policy, and are ignored",
            count_at(customers, "tier_changes_ignored").text);
}

static void print_listeners(const json_t *status)
{
    const json_t *connections = json_object_get(status, "connections"), *listener;
    size_t i;

    json_array_foreach (json_object_get(status, "listeners"), i, listener)
        say("Listening: %s on %s%s", json_text_at(listener, "door"),
            json_text_at(listener, "address"), json_flag_at(listener, "tls") ? " with TLS" : "");
    if (json_object_get(status, "not_listening"))
        say("Warning: %s. `rateweir reload` tries again.", json_text_at(status, "not_listening"));
    if (i > 0)
        say("Connections: %s of %s, %s closed to make room", count_at(connections, "open").text,
            count_at(connections, "capacity").text, count_at(connections, "evicted").text);
    if (json_count_at(connections, "unauthorized"))
        say("Refused for a wrong or missing token: %s%s",
            count_at(connections, "unauthorized").text,
            json_flag_at(connections, "unauthorized_lately") ? ", some in the last minute" : "");
}

static void print_jwt(const json_t *jwt)
{
    AUTO_JSON *causes = json_array();
    const json_t *count;
    const char *cause;

    json_object_foreach (json_object_get(jwt, "refused_by"), cause, count)
        if (json_integer_value(count) > 0)
            json_array_append_new(
                causes, json_sprintf("%s %s", cause,
                                     count_words((uint64_t)json_integer_value(count)).text));

    AUTO_FREE char *refused = json_join(causes, ", ");
    say("JWTs: %s valid, %s in the cache; refused: %s", count_at(jwt, "valid").text,
        count_at(jwt, "cached").text, *refused ? refused : "none");
}

void status_print_identity(const json_t *status)
{
    const json_t *database;
    size_t i;

    if (json_object_get(status, "jwt"))
        print_jwt(json_object_get(status, "jwt"));
    json_array_foreach (json_object_get(status, "geo"), i, database)
        say("Geo: %s ranges by %s, made on %s", count_at(database, "ranges").text,
            json_text_at(database, "name"), date_words(json_count_at(database, "built")).text);
}

void status_print_requests(const json_t *status)
{
    const json_t *limits = json_object_get(status, "requests");
    const json_t *decisions = json_object_get(status, "decisions");
    const json_t *throttle = json_object_get(decisions, "throttle");
    const json_t *store = json_object_get(status, "store");
    bool throttles = json_count_at(throttle, "allowed") || json_count_at(throttle, "denied");

    if (json_array_size(limits) || throttles) {
        print_limits(limits, throttles ? throttle : NULL);
        putchar('\n');
        say("Requests: %s allowed, %s denied", count_at(decisions, "allowed").text,
            count_at(decisions, "denied").text);
        print_tickets(json_object_get(status, "tickets"));
        print_store(store);
    }
    if (strcmp(json_text_at(store, "kind"), "redis") == 0)
        print_fleet(store);
    if (json_count_at(decisions, "by_deny_list") || json_count_at(decisions, "by_ban"))
        say("Requests from addresses on the deny list: %s; from banned ones: %s",
            count_at(decisions, "by_deny_list").text, count_at(decisions, "by_ban").text);
    print_listeners(status);
    status_print_identity(status);
    print_customers(json_object_get(status, "customers"));
    print_billing(json_object_get(status, "meter"), json_object_get(status, "api"));
    if (json_count_at(status, "bans"))
        say("Bans: %s", count_at(status, "bans").text);
    say_each("Warning: %s", json_object_get(store, "problems"));
}
