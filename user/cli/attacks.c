#include <inttypes.h>

#include "attack/archive.h"
#include "attack/report.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/status.h"
#include "control/client.h"
#include "policy/syntax/quantity.h"

static struct words time_at(const json_t *report, const char *key)
{
    double seconds = json_number_at(report, key);
    time_t time = seconds > 0 && seconds < UINT32_MAX ? (time_t)seconds : 0;
    struct words words = {""};
    struct tm local;

    strftime(words.text, sizeof words.text, "%F %T %Z", localtime_r(&time, &local));
    return words;
}

static void print_table(const json_t *reports)
{
    struct table *table = table_new("rllrrl", "ID|START|LASTED|PEAK PACKETS/S|GOT THROUGH|TARGET");
    const json_t *report;
    size_t i;

    json_array_foreach (reports, i, report) {
        AUTO_FREE char *targets = report_targets(report);

        table_cell(table, "%" PRIu64, json_count_at(report, "id"));
        table_cell(table, "%s", time_at(report, "start").text);
        table_cell(table, "%s%s", seconds_at(report, "seconds").text,
                   json_flag_at(report, "running") ? " so far" : "");
        table_cell(table, "%s", count_at(report, "peak_packets_per_second").text);
        table_cell(table, "%.1f%%", report_passed_percent(report));
        table_cell(table, "%s", targets);
    }
    table_print(table);
}

static struct words usual_words(const json_t *fingerprint)
{
    const json_t *share = json_object_get(fingerprint, "usual_share");

    if (!json_is_number(share))
        return words_printf("no usual traffic was seen to compare it with");
    return words_printf("fits %.3g%% of the usual traffic there", 100 * json_number_value(share));
}

static void print_rules(const json_t *fingerprints)
{
    const json_t *fingerprint;
    size_t i;

    putchar('\n');
    if (!json_array_size(fingerprints)) {
        say("It has no fingerprint: no header value sets it apart from real clients.");
        return;
    }
    puts("Its fingerprint as a rule, for the top of `packets:` or for `rateweir rule add`:\n");
    json_array_foreach (fingerprints, i, fingerprint) {
        say("  # %s packets; %s", count_at(fingerprint, "packets").text,
            usual_words(fingerprint).text);
        say("  - %s", json_text_at(fingerprint, "rule"));
    }
}

static void print_report(const json_t *report)
{
    AUTO_FREE char *targets = report_targets(report), *peak = report_peak(report);
    AUTO_FREE char *passed = report_passed(report);
    const char *label = "Signs";
    const json_t *sign;
    size_t i;

    say("Attack %" PRIu64 " on %s", json_count_at(report, "id"), targets);
    say("  Start        %s", time_at(report, "start").text);
    say("  End          %s%s",
        json_flag_at(report, "running") ? "still running" : time_at(report, "end").text,
        json_flag_at(report, "interrupted") ? " or later: the daemon stopped" : "");
    say("  Peak         %s", peak);
    say("  Got through  %s", passed);
    json_array_foreach (json_object_get(report, "signs"), i, sign)
        say("  %-12s %s", EXCHANGE(label, ""), sign_words(json_string_value(sign) ?: ""));
    say("  Headers      %s", json_text_at(report, "pcap"));
    print_rules(json_object_get(report, "fingerprints"));
}

static void print_all(const json_t *result)
{
    const json_t *reports = json_object_get(result, "attacks");

    if (!json_array_size(reports)) {
        say("No attack has been seen.");
        return;
    }
    print_table(reports);
    putchar('\n');
    print_report(json_array_get(reports, 0));
}

void status_print_attack(const json_t *status)
{
    const json_t *report = json_object_get(json_object_get(status, "attacks"), "current");

    if (!json_is_object(report))
        return;

    AUTO_FREE char *targets = report_targets(report), *peak = report_peak(report);
    say("Under attack for %s on %s, with up to %s; see `rateweir attacks`.",
        seconds_at(report, "seconds").text, targets, peak);
}

/* With no daemon, from the state directory. */
static int fetch(const struct paths *paths, json_t **result, struct error *err)
{
    AUTO_JSON *request = json_pack("{ss}", "command", "attacks"), *reports = NULL;
    int code = control_call(paths->socket, request, result, err);

    if (code != -ECONNREFUSED)
        return code;
    TRY(archive_read(paths->state_dir, &reports, err));
    if (!json_array_size(reports))
        return fail(err, code, "no daemon is running at %s, and %s holds no attack", paths->socket,
                    paths->state_dir);

    json_t *last = json_array_get(reports, json_array_size(reports) - 1);
    if (json_flag_at(last, "running"))
        report_interrupt(last);
    *result = json_pack("{so}", "attacks", archive_list(paths->state_dir, reports));
    return 0;
}

static int run(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON *result = NULL;
    const json_t *report;
    uint64_t id = 0;
    size_t i;

    if (invocation->count && count_parse(invocation->arguments[0], &id, err))
        return fail(err, -EUSAGE, "an attack's ID is a number, which `rateweir attacks` lists");
    TRY(fetch(&invocation->paths, &result, err));
    if (!invocation->count) {
        invocation_print(invocation, result, print_all);
        return 0;
    }
    json_array_foreach (json_object_get(result, "attacks"), i, report) {
        if (json_count_at(report, "id") == id) {
            invocation_print(invocation, report, print_report);
            return 0;
        }
    }
    return fail(err, -ENOENT, "there is no attack %" PRIu64 " among the last %d", id,
                MOST_ARCHIVED);
}

const struct command attacks_command = {
    .name = "attacks",
    .arguments = "[ID]",
    .summary = "list attacks, with their fingerprints as rules",
    .most_arguments = 1,
    .run = run,
};
