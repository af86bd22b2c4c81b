#include "packet/explain.h"

#include <netinet/in.h>
#include <sys/param.h>

#include "packet/auto_total.h"
#include "packet/buckets.h"
#include "packet/counters.h"
#include "packet/live_rules.h"

static const char *const actions[] = {"limit", "pass", "drop"};

/* What the attributes say about a packet. */
struct query {
    struct packet_probe probe;
    int protocol, port; /* -1 if not given */
};

static int read_number(const json_t *attributes, const char *name, unsigned range, int *number,
                       struct error *err)
{
    uint64_t value;

    *number = -1;
    if (!json_object_get(attributes, name))
        return 0;
    if (count_parse(json_text_at(attributes, name), &value, err) || value >= range)
        return fail(err, -EINVAL, "%s must be a number from 0 to %u", name, range - 1);
    *number = (int)value;
    return 0;
}

static int read_truth(const json_t *attributes, const char *name, int *truth, struct error *err)
{
    const char *text = json_text_at(attributes, name);

    if (!json_object_get(attributes, name))
        return 0;
    *truth = keyword_equal(text, "true");
    return *truth || keyword_equal(text, "false")
               ? 0
               : fail(err, -EINVAL, "%s must be true or false", name);
}

/* Returns whether there is a source to ask about. */
static int read_query(const json_t *attributes, struct query *query, struct error *err)
{
    const char *destination = json_text_at(attributes, "destination");
    struct packet_probe *probe = &query->probe;
    unsigned protocol;

    *query = (struct query){.probe = packet_probe_unknown(), .protocol = -1};
    probe->interface = json_string_at(attributes, "interface");
    probe->has_destination = *destination;
    if (*destination && !address_parse(text_of(destination), &probe->addresses[SIDE_DESTINATION]))
        return fail(err, -EINVAL, "destination must be an IP address");
    if (*json_text_at(attributes, "protocol")) {
        TRY(protocol_parse(json_text_at(attributes, "protocol"), &protocol, err));
        query->protocol = (int)protocol;
    }
    TRY(read_number(attributes, "port", NUMBER_RANGE, &query->port, err));
    TRY(read_number(attributes, "source_port", NUMBER_RANGE, &probe->numbers[FIELD_SOURCE_PORT],
                    err));
    TRY(read_number(attributes, "length", NUMBER_RANGE, &probe->numbers[FIELD_LENGTH], err));
    TRY(read_number(attributes, "window", NUMBER_RANGE, &probe->numbers[FIELD_WINDOW], err));
    TRY(read_number(attributes, "ttl", BYTE_RANGE, &probe->numbers[FIELD_TTL], err));
    TRY(read_truth(attributes, "unsolicited", &probe->numbers[FIELD_UNSOLICITED], err));
    if (!address_parse(text_of(json_text_at(attributes, "ip")), &probe->addresses[SIDE_SOURCE]))
        return false;
    if (keyword_equal(json_text_at(attributes, "protocol"), "icmp") &&
        !address_is_ipv4(probe->addresses[SIDE_SOURCE]))
        query->protocol = IPPROTO_ICMPV6;
    probe->addresses[SIDE_SOURCE] = address_without_nat64(probe->addresses[SIDE_SOURCE]);
    return true;
}

/* With `decides`, a rule that is sure to match hides those after it. */
static void mark_rules(const struct packet_policy *policy, struct packet_probe probe,
                       enum service service, bool decides, bool *marked)
{
    probe.service = service;
    for (size_t i = 0; i < policy->rule_count; i++) {
        enum certainty certainty = packet_match_test(&policy->rules[i].match, &probe);

        marked[i] |= certainty != MATCH_NEVER;
        if (decides && certainty == MATCH_ALWAYS)
            break;
    }
}

/* A rule has the service of stray fragments for each protocol that it has at all. */
static void find_rules(const struct packet_policy *policy, const struct query *query, bool *marked)
{
    for (int protocol = 0; protocol <= UINT8_MAX; protocol++) {
        if (query->protocol >= 0 && query->protocol != protocol)
            continue;
        if (query->port < 0) {
            mark_rules(policy, query->probe, SERVICE_FRAGMENT + protocol, false, marked);
        } else if (protocol == IPPROTO_UDP) {
            mark_rules(policy, query->probe, SERVICE_UDP + query->port, true, marked);
        } else if (protocol == IPPROTO_TCP) {
            mark_rules(policy, query->probe, SERVICE_TCP + query->port, true, marked);
            mark_rules(policy, query->probe, SERVICE_TCP_SYN + query->port, true, marked);
        }
    }
}

#define add_line(result, ...)                                                                      \
    json_array_append_new(json_object_get((result), "lines"), json_printf(__VA_ARGS__))

static void explain_meter(const struct packet_limit *limit, enum level level, enum unit unit,
                          struct bucket_reading reading, json_t *levels, json_t *result)
{
    const char *name = reason_names[level], *units = unit == UNIT_BYTES ? "bytes" : "packets";
    struct words rate = rate_words(limit->rate);
    uint64_t left = MIN(reading.left[unit], limit->burst);
    json_t *json = json_pack("{ss ss ss sb}", "level", name, "unit", units, "rate", rate.text,
                             "shedding", reading.is_shedding);

    json_set_count(json, "limit", limit->burst);
    json_set_count(json, "remaining", left);
    json_set_seconds(json, "blocked_for", reading.blocked_for);
    json_array_append_new(levels, json);
    if (reading.blocked_for)
        add_line(result, "  %s %s: blocked for %s", name, rate.text,
                 duration_words(roundup(reading.blocked_for, SECOND)).text);
    else
        add_line(result, "  %s %s: %s of %s %s left%s", name, rate.text, count_words(left).text,
                 count_words(limit->burst).text, units,
                 reading.is_shedding ? "; it is dropping by rank" : "");
}

static void explain_auto(const json_t *limits, json_t *result)
{
    const json_t *limit;
    size_t i;

    if (!json_array_size(limits))
        add_line(result, "  total auto: no limit, as the server keeps up");
    json_array_foreach (limits, i, limit)
        add_line(result, "  total auto: %s", auto_limit_words(limit).text);
}

/* What the levels of a rule make of a source. */
struct outlook {
    const char *refusal; /* the narrowest level that has nothing left, or NULL */
    bool depends_on_rank;
};

static struct outlook explain_levels(const struct filter *filter, size_t number, ip_address source,
                                     bool is_newcomer, json_t *levels, json_t *result)
{
    const struct packet_rule *rule = &filter->policy->packets.rules[number];
    struct outlook outlook = {rule->action == ACTION_DROP ? reason_names[REASON_ACTION] : NULL, 0};

    for (enum level level = 0; level < LEVELS; level++) {
        if (level == LEVEL_NEW_SOURCES && !is_newcomer)
            continue;

        struct bucket_reading reading =
            bucket_read(&filter->maps, &filter->rules[number], level, source, clock_monotonic());
        outlook.depends_on_rank |= reading.is_shedding;
        for (enum unit unit = 0; unit < UNITS; unit++) {
            const struct packet_limit *limit = &rule->limits[METER(level, unit)];

            if (!limit->burst)
                continue;
            explain_meter(limit, level, unit, reading, levels, result);
            if (!outlook.refusal && !reading.left[unit])
                outlook.refusal = reason_names[reading.blocked_for ? REASON_BLOCK : level];
        }
    }
    return outlook;
}

static const char *standing_words(enum source_standing standing)
{
    if (standing >= STANDING_LONG)
        return standing == STANDING_PROVEN ? "it has proved its address" : "it is long-standing";
    if (standing >= STANDING_KNOWN)
        return "it has passed packets, but not for long in calm times";
    return standing == STANDING_SEEN ? "it has passed one packet" : "it has passed nothing yet";
}

static enum rank rank_of_standing(enum source_standing standing)
{
    return standing >= STANDING_LONG ? RANK_TRUSTED : RANK_NEW + MIN(standing, STANDING_KNOWN);
}

static void explain_refusal(const char *refusal, bool dry_run, json_t *result)
{
    add_line(result, "  Such a packet would now be dropped, by %s%s.", refusal,
             dry_run ? ", were this not a dry run" : "");
}

static void explain_rule(const struct filter *filter, size_t number, ip_address source,
                         json_t *result)
{
    const struct packet_rule *rule = &filter->policy->packets.rules[number];
    const struct filter_rule *compiled = &filter->rules[number];
    nanos now = clock_monotonic();
    enum source_standing standing =
        bucket_read(&filter->maps, compiled, LEVEL_SOURCE, source, now).standing;
    bool challenges = compiled->challenges && packet_match_can_challenge(&rule->match);
    bool is_newcomer =
        standing <
        (challenges && packet_match_has_syns(&rule->match) ? STANDING_LONG : STANDING_SEEN);
    const char *rank = rank_names[rank_of_standing(standing)];
    json_t *levels = json_array(), *automatic = auto_total_json(&filter->maps, compiled->slot, now);

    add_line(result, "%s: %s %s", rule->name, actions[rule->action], rule->match.words);

    struct outlook outlook = explain_levels(filter, number, source, is_newcomer, levels, result);
    if (rule->is_automatic)
        explain_auto(automatic, result);
    if (!is_newcomer && packet_rule_has_level(rule, LEVEL_NEW_SOURCES))
        add_line(result, "  new_sources does not apply: the source is known");
    if (compiled->levels > 1 << LEVEL_SOURCE)
        add_line(result, "  rank: %s; %s", rank, standing_words(standing));
    if (outlook.refusal)
        explain_refusal(outlook.refusal, rule->dry_run, result);
    else if (outlook.depends_on_rank || json_array_size(automatic))
        add_line(result, "  Such a packet would now pass if its rank is high enough.");
    else
        add_line(result, "  Such a packet would now pass.");
    if (challenges && outlook.refusal != reason_names[REASON_BLOCK] &&
        (outlook.refusal || outlook.depends_on_rank || json_array_size(automatic)))
        add_line(result, "  A client that has not proved its address is challenged.");
    json_array_append_new(json_object_get(result, "rules"),
                          json_pack("{ss ss sb sb ss sb sb ss? so so}", "name", rule->name,
                                    "action", actions[rule->action], "dry_run", rule->dry_run,
                                    "known", standing != STANDING_NONE, "rank", rank, "proven",
                                    standing == STANDING_PROVEN, "challenges", challenges,
                                    "dropped_by", outlook.refusal, "levels", levels, "auto",
                                    automatic));
}

static const char *explain_live_meters(const struct filter *filter, const struct live_term *term,
                                       const struct packet_rule *rule, ip_address source,
                                       json_t *levels, json_t *result)
{
    const char *refusal = term->meter_count ? NULL : reason_names[REASON_ACTION];

    for (const struct live_meter *meter = term->meters; meter < term->meters + term->meter_count;
         meter++) {
        struct bucket_reading reading = {0};

        reading.left[meter->unit] =
            live_rules_left(&filter->maps, meter, source, clock_monotonic());
        explain_meter(&rule->limits[METER(meter->level, meter->unit)], meter->level, meter->unit,
                      reading, levels, result);
        if (!refusal && !reading.left[meter->unit])
            refusal = reason_names[meter->level];
    }
    return refusal;
}

static int explain_live_rule(const struct filter *filter, unsigned number,
                             const struct query *query, json_t *result, struct error *err)
{
    const struct live_term *term = &maps_live(&filter->maps)->terms[number];
    bool matches = false, dry_run = slot_is_dry_run(&filter->maps, FIRST_LIVE_SLOT + number);
    AUTO_LIVE_RULE struct live_rule *live = NULL;
    nanos left = (nanos)term->ends - clock_boot();

    TRY(live_rules_read(&filter->maps, number, &live, err));
    find_rules(&live->packets, query, &matches);
    if (!matches)
        return 0;

    const struct packet_rule *rule = live_rule_of(live);
    json_t *levels = json_array();
    add_line(result, "%s: %s %s, for another %s", term->name, actions[rule->action],
             rule->match.words,
             duration_words(roundup(left, left > 2 * MINUTE ? MINUTE : SECOND)).text);

    const char *refusal = explain_live_meters(filter, term, rule,
                                              query->probe.addresses[SIDE_SOURCE], levels, result);
    if (refusal)
        explain_refusal(refusal, dry_run, result);
    else
        add_line(result, "  Such a packet would now pass.");
    json_array_append_new(json_object_get(result, "rules"),
                          json_pack("{ss ss sb sb sf ss? so}", "name", term->name, "action",
                                    actions[rule->action], "dry_run", dry_run, "live", true,
                                    "expires_in", seconds_of(left), "dropped_by", refusal, "levels",
                                    levels));
    return 0;
}

int packet_explain(const struct filter *filter, const json_t *attributes, json_t **result,
                   struct error *err)
{
    const struct policy *policy = filter->policy;
    bool marked[MAX_RULES] = {0};
    struct query query;
    int has_source = read_query(attributes, &query, err);

    if (has_source <= 0)
        return has_source;

    ip_address source = query.probe.addresses[SIDE_SOURCE];
    *result = json_pack("{s[]s[]}", "rules", "lines");
    if (address_set_contains(&policy->allow, source) || address_set_contains(&policy->deny, source))
        return 0;

    struct live_list live = live_rules_list(&filter->maps, clock_boot());
    for (size_t i = 0; i < live.count; i++)
        TRY(explain_live_rule(filter, live.numbers[i], &query, *result, err));
    if (json_array_size(json_object_get(*result, "rules")))
        add_line(*result, "what those pass goes on to the policy:");
    find_rules(&policy->packets, &query, marked);
    for (size_t i = 0; i < policy->packets.rule_count; i++)
        if (marked[i])
            explain_rule(filter, i, source, *result);
    if (!memchr(marked, true, sizeof marked))
        add_line(*result, "no rule matches");
    return 0;
}

static void note_reset(const char *rule, json_t *result)
{
    json_array_append_new(json_object_get(result, "rules"), json_pack("{ss}", "name", rule));
    add_line(result, "%s: reset", rule);
}

/* Only the source's own buckets: its network's and the total are shared with others. */
int packet_reset(const struct filter *filter, const json_t *attributes, json_t **result,
                 struct error *err)
{
    const struct packet_policy *policy = &filter->policy->packets;
    struct query query;
    int has_source = read_query(attributes, &query, err);

    if (has_source <= 0)
        return has_source;
    *result = json_pack("{s[]s[]}", "rules", "lines");

    ip_address source = query.probe.addresses[SIDE_SOURCE];
    struct live_list live = live_rules_list(&filter->maps, clock_boot());
    for (size_t i = 0; i < live.count; i++)
        if (live_rules_forgive(&filter->maps, live.numbers[i], source, clock_monotonic()))
            note_reset(maps_live(&filter->maps)->terms[live.numbers[i]].name, *result);
    for (size_t i = 0; i < policy->rule_count; i++)
        if (bucket_forgive(&filter->maps, &filter->rules[i], source, clock_monotonic()))
            note_reset(policy->rules[i].name, *result);
    return 0;
}
