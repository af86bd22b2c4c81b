#include "cli/defence.h"
#include "cli/output.h"
#include "cli/status.h"
#include "packet/auto_total.h"

static void print_interfaces(const json_t *interfaces)
{
    struct table *table = table_new("llrl", "INTERFACE|MODE|PROGRAM|");
    const json_t *interface;
    size_t i;

    json_array_foreach (interfaces, i, interface) {
        uint64_t id = json_count_at(interface, "program_id");

        table_cell(table, "%s", json_text_at(interface, "name"));
        table_cell(table, "%s", id ? json_text_at(interface, "mode") : "NOT FILTERED");
        table_cell(table, "%s", id ? words_printf("%u", (unsigned)id).text : "");
        table_cell(table, "%s", json_text_at(interface, "note"));
    }
    table_print(table);
}

static void print_defence(const json_t *rule)
{
    AUTO_FREE char *words = defence_words(rule);
    const json_t *limits = json_object_get(rule, "auto"), *limit;
    const char *name = json_text_at(rule, "name");
    size_t i;

    if (json_flag_at(rule, "live"))
        say("%s: for another %s, %s", name, seconds_at(rule, "expires_in").text,
            json_text_at(rule, "rule"));
    if (*words)
        say("%s: %s", name, words);
    if (limits && !json_array_size(limits))
        say("%s: total is auto, and limits nothing %s", name,
            json_flag_at(rule, "dry_run") ? "in a dry run" : "while the server keeps up");
    json_array_foreach (limits, i, limit)
        say("%s: total is auto, and %s", name, auto_limit_words(limit).text);
}

static void add_row(struct table *table, const char *format, const json_t *rule)
{
    AUTO_FREE char *reasons = list_counts(json_flag_at(rule, "dry_run") ? "(dry run)" : "",
                                          json_object_get(rule, "dropped_by"));

    table_cell(table, format, json_text_at(rule, "name"));
    table_cell(table, "%s", count_at(rule, "passed").text);
    table_cell(table, "%s", count_at(rule, "dropped").text);
    table_cell(table, "%s", reasons);
}

static void print_packet_counters(const json_t *status)
{
    struct table *table = table_new("lrrl", "PACKET RULE|PASSED|DROPPED|DROPPED BY");
    const json_t *rule;
    size_t i;

    json_array_foreach (json_object_get(status, "packets"), i, rule)
        add_row(table, "%s", rule);
    json_array_foreach (json_object_get(status, "builtin"), i, rule)
        if (json_count_at(rule, "passed") || json_count_at(rule, "dropped"))
            add_row(table, "(%s)", rule);
    table_print(table);
    putchar('\n');
    json_array_foreach (json_object_get(status, "packets"), i, rule)
        print_defence(rule);
}

void status_print_packets(const json_t *status)
{
    const json_t *table = json_object_get(status, "table");

    if (json_array_size(json_object_get(status, "interfaces"))) {
        putchar('\n');
        print_interfaces(json_object_get(status, "interfaces"));
    }
    if (!table)
        return;
    putchar('\n');
    print_packet_counters(status);
    say("Sources: %s of %s (%.1f MB); %s evicted, %s of them limited or long-standing",
        count_at(table, "used").text, count_at(table, "capacity").text,
        json_number_at(table, "bytes") / 1e6, count_at(table, "evictions").text,
        count_at(table, "costly_evictions").text);
}
