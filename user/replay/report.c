#include "replay/report.h"

#include "replay/rates.h"

enum {
    /* For all rules together, at about 90 bytes each. A rule gets a share within these bounds. */
    CLIENTS_IN_ALL = 1 << 20,
    MAX_CLIENTS = 1 << 16,
    MIN_CLIENTS = 1 << 10,
    CLIENTS_PER_OFFENDER = 16,
    WAYS = 8,
    OFFENDERS_SHOWN = 10,
};

/*
 * Counted by the Space-Saving rule: a new client in a full set replaces the lightest and inherits
 * its weight, so a heavy offender always gets in and stays. `refused` is only what was really seen.
 */
struct offender {
    uint64_t client;
    uint64_t weight, refused;
    struct words name; /* formatted only once it is likely to be shown */
};

struct rule {
    char *name;
    uint64_t matched, refused;
    struct rates rates;
    struct offender *offenders;
};

struct report {
    size_t clients_per_rule;
    size_t count;
    struct rule rules[];
};

struct report *report_new(size_t rule_count)
{
    struct report *report = xcalloc(1, sizeof *report + rule_count * sizeof(struct rule));

    report->count = rule_count;
    report->clients_per_rule = MAX_CLIENTS;
    while (report->clients_per_rule > MIN_CLIENTS &&
           report->clients_per_rule * rule_count > CLIENTS_IN_ALL)
        report->clients_per_rule /= 2;
    return report;
}

void report_free(struct report *report)
{
    for (size_t i = 0; i < report->count; i++) {
        rates_clear(&report->rules[i].rates);
        free(report->rules[i].offenders);
        free(report->rules[i].name);
    }
    free(report);
}

void report_name_rule(struct report *report, size_t rule, const char *name, nanos window)
{
    report->rules[rule].name = xstrdup(name);
    rates_init(&report->rules[rule].rates, window, report->clients_per_rule);
}

static size_t offender_count(const struct report *report)
{
    return report->clients_per_rule / CLIENTS_PER_OFFENDER;
}

static void count_offender(struct offender *set, const struct report_event *event)
{
    struct offender *offender = set;

    for (struct offender *other = set; other < set + WAYS; other++) {
        if (other->client == event->client) {
            offender = other;
            break;
        }
        if (other->weight < offender->weight)
            offender = other;
    }
    if (offender->client != event->client) {
        offender->client = event->client;
        offender->refused = 0;
        offender->name.text[0] = '\0';
    }
    if (!offender->name.text[0] && (offender->weight == 0 || offender->refused > 0))
        offender->name = event->name(event->context);
    offender->weight++;
    offender->refused++;
}

void report_prefetch(const struct report *report, size_t rule, uint64_t client)
{
    rates_prefetch(&report->rules[rule].rates, client);
}

void report_count(struct report *report, size_t index, const struct report_event *event)
{
    struct rule *rule = &report->rules[index];

    rule->matched++;
    if (rule->rates.window > 0)
        rates_count(&rule->rates, event);
    if (!event->refused)
        return;
    if (rule->refused++ == 0)
        rule->offenders = xcalloc(offender_count(report), sizeof *rule->offenders);
    count_offender(&rule->offenders[event->client & (offender_count(report) - WAYS)], event);
}

static int heaviest_first(const void *a, const void *b)
{
    const struct offender *first = *(const struct offender *const *)a;
    const struct offender *second = *(const struct offender *const *)b;

    if (first->refused != second->refused)
        return first->refused > second->refused ? -1 : 1;
    return strverscmp(first->name.text, second->name.text);
}

static json_t *offenders_json(const struct report *report, const struct rule *rule)
{
    AUTO_FREE const struct offender **named = xcalloc(offender_count(report), sizeof *named);
    json_t *offenders = json_array();
    size_t count = 0;

    for (size_t i = 0; rule->offenders && i < offender_count(report); i++)
        if (rule->offenders[i].name.text[0])
            named[count++] = &rule->offenders[i];
    qsort(named, count, sizeof *named, heaviest_first);
    for (size_t i = 0; i < count && i < OFFENDERS_SHOWN; i++)
        json_array_append_new(offenders,
                              json_pack("{sosI}", "client", json_of_string(named[i]->name.text),
                                        "refused", (json_int_t)named[i]->refused));
    return offenders;
}

json_t *report_json(const struct report *report)
{
    json_t *rules = json_array();

    for (const struct rule *rule = report->rules; rule < report->rules + report->count; rule++) {
        if (rule->rates.window == 0 && rule->refused == 0)
            continue;

        json_t *described = json_pack("{ss}", "name", rule->name);
        json_set_count(described, "matched", rule->matched);
        json_set_count(described, "refused", rule->refused);
        json_object_set_new(described, "refused_from", offenders_json(report, rule));
        if (rule->rates.window > 0)
            rates_describe(&rule->rates, described);
        json_array_append_new(rules, described);
    }
    return rules;
}
