#include <csv.h>
#include <inttypes.h>

#include "cli/client_query.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/pairs.h"
#include "control/client.h"
#include "engine/request.h"

enum { OPTION_PERIOD, OPTION_LIMIT, OPTION_CSV };

struct printer {
    enum { AS_TABLE, AS_CSV, AS_JSON } format;
    size_t rows;
    struct table *table;
    json_t *first; /* page */
};

/* Clients choose their names, and a spreadsheet runs a cell that starts like a formula. */
static void write_cell(const char *text)
{
    AUTO_FREE char *escaped = text_escape(text_of(text));
    const char *start = escaped + strspn(escaped, " ");
    AUTO_FREE char *safe = xasprintf("%s%s", *start && strchr("=+-@", *start) ? "'" : "", escaped);

    csv_fwrite(stdout, safe, strlen(safe));
    putchar(',');
}

/* Keys differ between limits, so each row names its attributes. */
static void write_csv_row(const json_t *row)
{
    json_t *key = json_object_get(row, "key");
    void *first = json_object_iter(key);
    AUTO_JSON *rest = json_copy(key);

    write_cell(first ? json_object_iter_key(first) : "");
    write_cell(json_string_value(json_object_iter_value(first)) ?: "");
    if (first)
        json_object_del(rest, json_object_iter_key(first));

    AUTO_FREE char *others = pairs_text(rest);
    write_cell(others);
    write_cell(json_text_at(row, "limit"));
    printf("%" PRIu64 ",%s,%s\n", json_count_at(row, "used"), json_text_at(row, "period_start"),
           json_text_at(row, "period_end"));
}

static void add_table_row(struct table *table, const json_t *row)
{
    AUTO_FREE char *key = pairs_text(json_object_get(row, "key"));

    table_cell(table, "%s", *key ? key : "(everyone)");
    table_cell(table, "%s", json_text_at(row, "limit"));
    table_cell(table, "%s", count_at(row, "used").text);
    table_cell(table, "%s", json_text_at(row, "period_start"));
    table_cell(table, "%s", json_text_at(row, "period_end"));
}

static void begin(struct printer *printer, json_t *page)
{
    printer->first = json_incref(page);
    if (printer->format == AS_JSON)
        printf("{\n  \"period\": \"%s\",\n  \"usage\": [", json_text_at(page, "period"));
    if (printer->format == AS_CSV)
        puts("attribute,name,rest_of_key,limit,used,period_start,period_end");
}

static void print_row(struct printer *printer, const json_t *row)
{
    if (printer->format == AS_CSV) {
        write_csv_row(row);
    } else if (printer->format == AS_JSON) {
        printf("%s\n    ", printer->rows ? "," : "");
        json_dumpf(row, stdout, JSON_STYLE | JSON_ENSURE_ASCII);
    } else {
        if (!printer->table)
            printer->table = table_new("llrll", "KEY|LIMIT|USED|FROM|UNTIL");
        add_table_row(printer->table, row);
    }
    printer->rows++;
}

static void print_allowances(const json_t *allowances)
{
    struct table *table = table_new("lllrrrr", "KEY|LIMIT|RATE|CREDIT|LEFT|USED|WHOLE IN");
    const json_t *item;
    size_t i;

    putchar('\n');
    json_array_foreach (allowances, i, item) {
        AUTO_FREE char *key = pairs_text(json_object_get(item, "key"));

        table_cell(table, "%s", key);
        table_cell(table, "%s", json_text_at(item, "limit"));
        table_cell(table, "%s", json_text_at(item, "rate"));
        if (!json_object_get(item, "quota")) {
            table_cells(table, "-|-|-|-");
            continue;
        }
        table_cell(table, "%s", count_at(item, "credit").text);
        table_cell(table, "%s of %s", count_at(item, "remaining").text,
                   count_at(item, "quota").text);
        table_cell(table, "%s%%", count_at(item, "percent_used").text);
        table_cell(table, "%s", seconds_at(item, "reset").text);
    }
    table_print(table);
}

static void end(struct printer *printer)
{
    const json_t *allowances = json_object_get(printer->first, "allowances");

    if (printer->format == AS_JSON) {
        fputs(printer->rows ? "\n  ]" : "]", stdout);
        if (allowances) {
            fputs(",\n  \"allowances\": ", stdout);
            json_dumpf(allowances, stdout, JSON_STYLE | JSON_ENSURE_ASCII);
        }
        puts("\n}");
    } else if (printer->format == AS_TABLE) {
        if (printer->table)
            table_print(printer->table);
        else
            say("No usage is recorded for the %s period.", json_text_at(printer->first, "period"));
        if (json_array_size(allowances) > 0)
            print_allowances(allowances);
    }
    complain_of_warning(printer->first);
}

static int print_pages(const struct invocation *invocation, json_t *request,
                       struct printer *printer, struct error *err)
{
    do {
        AUTO_JSON *page = NULL;
        const json_t *row;
        size_t i;

        TRY(control_call(invocation->paths.socket, request, &page, err));
        if (!printer->first)
            begin(printer, page);
        json_array_foreach (json_object_get(page, "usage"), i, row)
            print_row(printer, row);
        json_object_set(request, "cursor", json_object_get(page, "next_cursor"));
    } while (json_is_string(json_object_get(request, "cursor")));
    end(printer);
    return 0;
}

static int run(const struct invocation *invocation, struct error *err)
{
    const char *const *options = invocation->options;
    struct printer printer = {.format = options[OPTION_CSV] ? AS_CSV
                                        : invocation->json  ? AS_JSON
                                                            : AS_TABLE};
    json_t *attributes;

    if (options[OPTION_CSV] && invocation->json)
        return fail(err, -EUSAGE, "give either --csv or --json");
    TRY(attributes_from_arguments(invocation, &attributes, err));

    AUTO_JSON *request =
        json_pack("{ss so ss* ss*}", "command", "usage", "attributes", attributes, "period",
                  options[OPTION_PERIOD], "limit", options[OPTION_LIMIT]);
    if (!request)
        return fail_not_utf8(err);

    int code = print_pages(invocation, request, &printer, err);
    json_decref(printer.first);
    return code;
}

const struct command usage_command = {
    .name = "usage",
    .arguments = "[NAME=VALUE...]",
    .summary = "show what one customer has used, or all of them",
    .most_arguments = REQUEST_MAX_ATTRIBUTES,
    .options =
        {
            [OPTION_PERIOD] = {"period", "WHICH", "current (the default) or previous"},
            [OPTION_LIMIT] = {"limit", "NAME", "only this limit"},
            [OPTION_CSV] = {"csv", NULL, "print CSV, for spreadsheets"},
        },
    .run = run,
};
