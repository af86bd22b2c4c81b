#include "replay/replay.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/status.h"
#include "replay/capture.h"

enum { OPTION_MTU, OPTION_EACH };

static struct log_throttle progress;
static bool is_progress_shown;

static void show_progress(const struct input *input)
{
    if (input->has_ended) {
        if (EXCHANGE(is_progress_shown, false) && isatty(STDERR_FILENO))
            fputs("\r\033[K", stderr);
        return;
    }

    bool on_terminal = isatty(STDERR_FILENO);
    if (!log_throttle_pass(&progress, clock_monotonic(), on_terminal ? SECOND / 4 : 5 * SECOND))
        return;
    is_progress_shown = true;
    fprintf(stderr, "%sreplayed %s MB", on_terminal ? "\r" : "",
            count_words(input->bytes_read / 1000000).text);
    if (input->size > 0)
        fprintf(stderr, " (%.0f%%)", 100.0 * (double)input->bytes_read / (double)input->size);
    fputs(on_terminal ? "" : "\n", stderr);
}

static struct words share_words(uint64_t part, uint64_t whole)
{
    double percent = whole ? 100.0 * (double)part / (double)whole : 0;

    return words_printf(part > 0 && percent < 0.05 ? "%s (<0.1%%)" : "%s (%.1f%%)",
                        count_words(part).text, percent);
}

static void print_rates(const json_t *rule)
{
    const json_t *rates = json_object_get(rule, "rates");

    if (!rates)
        return;
    say("  clients: %s%s", json_flag_at(rule, "estimated") ? "about " : "",
        count_at(rule, "clients").text);
    say("  in each one's busiest %s: median %s, 99th percentile %s, peak %s (%s)",
        seconds_at(rates, "window").text, count_at(rates, "median").text,
        count_at(rates, "p99").text, count_at(rates, "peak").text,
        json_text_at(rates, "peak_client"));
}

static void print_rule(const json_t *rule)
{
    struct table *table = table_new("rl", NULL);
    json_t *reasons = json_object_get(rule, "dropped_by");
    const json_t *offender, *count;
    const char *reason;
    size_t i;

    putchar('\n');
    say("%s: %s matched, %s refused%s", json_text_at(rule, "name"), count_at(rule, "matched").text,
        share_words(json_count_at(rule, "refused"), json_count_at(rule, "matched")).text,
        json_flag_at(rule, "dry_run") ? " if it were not a dry run" : "");
    json_object_foreach (reasons, reason, count)
        say("  by %s: %s", reason, count_at(reasons, reason).text);
    print_rates(rule);
    if (json_count_at(rule, "missing_key"))
        say("  lacking a key attribute, and so sharing one allowance: %s",
            count_at(rule, "missing_key").text);
    if (json_count_at(rule, "bans"))
        say("  bans: %s", count_at(rule, "bans").text);
    json_array_foreach (json_object_get(rule, "refused_from"), i, offender) {
        table_cell(table, "  %s", count_at(offender, "refused").text);
        table_cell(table, "refused from %s", json_text_at(offender, "client"));
    }
    table_print(table);
}

static void print(const json_t *result)
{
    uint64_t total = json_count_at(result, "total");
    const json_t *rule;
    size_t i;
    struct text unit = text_of(json_text_at(result, "unit"));

    unit.length -= total == 1;
    say("%s %.*s over %s: %s allowed, %s refused.", count_words(total).text, TEXT_ARGS(unit),
        seconds_at(result, "seconds").text, count_at(result, "allowed").text,
        share_words(json_count_at(result, "refused"), total).text);
    if (json_count_at(result, "would_refuse"))
        say("Without dry_run, %s more would have been refused.",
            share_words(json_count_at(result, "would_refuse"), total).text);
    if (json_count_at(result, "outgoing"))
        say("%s packets that this host sent are left out.", count_at(result, "outgoing").text);
    if (json_count_at(result, "copies"))
        say("%s copies, of packets that crossed several interfaces, are left out.",
            count_at(result, "copies").text);
    if (json_count_at(result, "merged"))
        say("%s merged packets count as %s, by an MTU of %s; --mtu gives another.",
            count_at(result, "merged").text, count_at(result, "segments").text,
            count_at(result, "mtu").text);
    status_print_identity(result);
    json_array_foreach (json_object_get(result, "rules"), i, rule)
        print_rule(rule);
}

static void print_warnings(const json_t *result)
{
    const json_t *first = json_object_get(result, "first_unreadable");
    const json_t *lacking;
    size_t i;

    if (json_count_at(result, "unreadable")) {
        complain("rateweir: unreadable lines: %s. The first is line %s: %s:",
                 count_at(result, "unreadable").text, count_at(first, "line").text,
                 json_text_at(first, "cause"));
        complain("  %s", json_text_at(first, "text"));
    }
    json_array_foreach (json_object_get(result, "lacking"), i, lacking)
        complain("rateweir: the policy uses %s, but no line has it", json_string_value(lacking));
    if (json_count_at(result, "named"))
        complain("rateweir: lines with a host name for the client: %s. Each name counts as one "
                 "client, which no list of addresses holds.",
                 count_at(result, "named").text);
    if (json_count_at(result, "clock_steps"))
        complain("rateweir: jumps in time: %s. Each was taken for a clock being set; if the "
                 "file is out of order, sort it.",
                 count_at(result, "clock_steps").text);
    if (json_count_at(result, "evictions"))
        complain("rateweir: the policy's memory was full, and evicted keys: %s",
                 count_at(result, "evictions").text);
}

/* A capture that ends within its last packet is what a killed tcpdump leaves, and lacks nothing
 * else. */
static int check_complete(const json_t *result, struct error *err)
{
    const json_t *stopped = json_object_get(result, "stopped");

    if (!stopped)
        return 0;
    error_set(err, "stopped at packet %s: %s", count_at(stopped, "packet").text,
              json_text_at(stopped, "cause"));
    if (!json_flag_at(stopped, "at_end"))
        return -EINVAL;
    complain("rateweir: %s", err->text);
    return 0;
}

static int run(const struct invocation *invocation, struct error *err)
{
    enum replay_each each = invocation->json ? EACH_JSON : EACH_TEXT;
    CLEANUP(input_close_cleanup) struct input *input = NULL;
    AUTO_POLICY struct policy *policy = NULL;
    AUTO_JSON *result = NULL;
    uint64_t mtu = USUAL_MTU;

    if (invocation->count < 2 && isatty(STDIN_FILENO))
        return fail(err, -EUSAGE, "replay needs a file, or something piped into it");
    if (!invocation->options[OPTION_EACH])
        each = EACH_NOTHING;
    TRY(invocation_count(invocation, OPTION_MTU, LEAST_MTU, LARGEST_MTU, &mtu, err));
    TRY(policy_load(invocation->arguments[0], &policy, err));
    TRY(recording_open(invocation->count > 1 ? invocation->arguments[1] : "-", &input, err));
    progress.opens_at = clock_monotonic() + SECOND;
    input->on_read = show_progress;

    int is_capture = capture_detect(input, err);
    TRY(is_capture);
    TRY(is_capture ? replay_packets(policy, input, mtu, each, &result, err)
                   : replay_requests(policy, input, each, &result, err));
    if (each == EACH_TEXT)
        putchar('\n');
    if (each != EACH_JSON)
        invocation_print(invocation, result, print);
    print_warnings(result);
    return check_complete(result, err);
}

const struct command replay_command = {
    .name = "replay",
    .arguments = "POLICY FILE",
    .summary = "show what a policy would have done to recorded traffic",
    .least_arguments = 1,
    .most_arguments = 2,
    .options = {[OPTION_MTU] = {"mtu", "BYTES",
                                "of a capture's link, to split merged packets by (default 1500)"},
                [OPTION_EACH] = {"each", NULL, "print every decision; with --json, only those"}},
    .run = run,
};
