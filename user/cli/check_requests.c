#include <inttypes.h>

#include "cli/check.h"
#include "policy/syntax/ban_duration.h"

enum { MAX_VALUES_SHOWN = 4 };

static void write_addresses(FILE *out, const struct address_set *set)
{
    if (set->count == 1 && set->ranges[0].first == set->ranges[0].last)
        fprintf(out, "ip is %s", address_words(set->ranges[0].first).text);
    else if (set->count == 1)
        fprintf(out, "ip is from %s to %s", address_words(set->ranges[0].first).text,
                address_words(set->ranges[0].last).text);
    else
        fprintf(out, "ip is on a list of %s", count_words(set->entries).text);
}

static void write_conditions(FILE *out, const struct slots *slots, const struct match *match);

static void write_condition(FILE *out, const struct slots *slots, const struct condition *condition)
{
    size_t written = 0;

    for (size_t i = 0; i < condition->excluded_count; i++) {
        fputs(i ? " and not (" : "not (", out);
        write_conditions(out, slots, &condition->excluded[i]);
        fputc(')', out);
    }
    if (condition->slot == NO_SLOT)
        return;
    if (condition->slot == SLOT_IP) {
        write_addresses(out, &condition->addresses);
        return;
    }
    fprintf(out, "%s is", slots->names[condition->slot]);
    for (size_t i = 0; i < condition->count; i++) {
        const struct pattern *pattern = &condition->patterns[i];

        if (!pattern->implied && ++written <= MAX_VALUES_SHOWN)
            fprintf(out, "%s %s", written > 1 ? " or" : "",
                    pattern->text.length ? slots_show(slots, condition->slot, pattern->text).text
                                         : "missing");
    }
    if (written > MAX_VALUES_SHOWN)
        fprintf(out, " or %zu more", written - MAX_VALUES_SHOWN);
}

static void write_conditions(FILE *out, const struct slots *slots, const struct match *match)
{
    for (size_t i = 0; i < match->count + (match->tier.count > 0); i++) {
        fputs(i ? " and " : "", out);
        write_condition(out, slots, i < match->count ? &match->conditions[i] : &match->tier);
    }
}

static void write_match(FILE *out, const struct slots *slots, const struct match *match)
{
    fputs(match->slots ? "where " : "over all requests", out);
    write_conditions(out, slots, match);
}

static void write_key(FILE *out, const struct slots *slots, const struct request_limit *limit)
{
    fputs(limit->key_count ? ", each " : ", everyone together", out);
    for (int i = 0; i < limit->key_count; i++)
        fprintf(out, "%s%s", i ? " and " : "", slots->names[limit->key[i]]);
}

static void write_grant(FILE *out, const struct request_limit *limit, const struct grant *grant)
{
    if (grant->kind == GRANT_LIMITED && grant->allowance.count == 0)
        fputs("nothing", out);
    else if (grant->kind == GRANT_LIMITED && limit->is_in_flight)
        fputs(limit_allowance_words(limit, &grant->allowance).text, out);
    else if (grant->kind == GRANT_LIMITED)
        fprintf(out, "%s (%s)", allowance_words(&grant->allowance).text,
                algorithm_names[grant->allowance.algorithm]);
    else
        fputs("no limit", out);
}

static void write_grants(FILE *out, const struct tiers *tiers, const struct request_limit *limit)
{
    const struct grant *grants = limit->grants, *first = NULL;
    bool alike = true;

    for (size_t i = 0; i < tiers->count; i++) {
        if (grants[i].kind == GRANT_UNMATCHED)
            continue;
        first = first ?: &grants[i];
        alike &= grants[i].kind == first->kind &&
                 allowance_equal(&grants[i].allowance, &first->allowance);
    }
    fputs(first ? " gets " : " has no limit, as no tier matches", out);
    for (size_t i = 0; i < tiers->count; i++) {
        if (grants[i].kind == GRANT_UNMATCHED || (alike && &grants[i] != first))
            continue;
        fputs(&grants[i] == first ? "" : ", ", out);
        write_grant(out, limit, &grants[i]);
        if (!alike)
            fprintf(out, " as %s", tiers_show(tiers, i).text);
    }
}

static void write_costs(FILE *out, const struct slots *slots, const struct request_limit *limit)
{
    const struct costs *costs = &limit->costs;

    for (size_t i = 0; i < costs->count && i < MAX_VALUES_SHOWN; i++) {
        const struct cost_rule *rule = &costs->rules[i];

        fputs(i ? ", or " : "; a request costs ", out);
        if (rule->slot == NO_SLOT)
            fputs(count_words(rule->units).text, out);
        else
            fprintf(out, "its %s, as settled", slots->names[rule->slot]);
        if (rule->match.count + rule->match.tier.count > 0) {
            fputc(' ', out);
            write_match(out, slots, &rule->match);
        }
    }
    if (costs->count > MAX_VALUES_SHOWN)
        fprintf(out, ", or as %zu more matches say", costs->count - MAX_VALUES_SHOWN);
    if (costs->counted)
        fprintf(out, "; it is refunded if settled with a status other than %s",
                costs_status_words(costs).text);
    if (limit->is_in_flight)
        fprintf(out, "; a slot is freed when settled, or after %s",
                duration_words(limit->lease).text);
}

static void write_consequences(FILE *out, const struct request_limit *limit)
{
    if (limit->override_count > 0)
        fprintf(out, "; customers with a rate of their own: %zu", limit->override_count);
    if (limit->block)
        fprintf(out, "; going over blocks it for %s", duration_words(limit->block).text);
    if (limit->ban_after)
        fprintf(out, "; %" PRIu64 " denials within the period ban the address %s", limit->ban_after,
                ban_duration_words(limit->ban_for).text);
    if (limit->meter)
        fprintf(out, "; its usage is recorded by the %s",
                limit->meter == CALENDAR_DAY ? "day" : "month");
    if (limit->dry_run)
        fputs("; dry run, so it only counts", out);
}

static json_t *describe_limit(const struct request_policy *policy,
                              const struct request_limit *limit)
{
    AUTO_FREE char *text = NULL;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));

    write_match(out, &policy->slots, &limit->match);
    write_key(out, &policy->slots, limit);
    write_grants(out, &policy->tiers, limit);
    write_costs(out, &policy->slots, limit);
    write_consequences(out, limit);
    fclose(out);
    return json_pack("{ssso}", "name", limit->name, "does", json_of_bytes(text, length));
}

void check_describe_requests(const struct policy *policy, json_t *rules)
{
    const struct request_policy *requests = &policy->requests;

    for (size_t i = 0; i < requests->count; i++)
        json_array_append_new(rules, describe_limit(requests, &requests->limits[i]));
}

static void note_patterns(const struct slots *slots, const struct match *match, const char *owner,
                          json_t *notes)
{
    for (size_t i = 0; i < match->count; i++) {
        const struct condition *condition = &match->conditions[i];
        const struct pattern *pattern = NULL;

        for (size_t j = 0; j < condition->excluded_count; j++)
            note_patterns(slots, &condition->excluded[j], owner, notes);
        for (size_t j = 0; j < condition->count && !pattern; j++)
            pattern = condition->patterns[j].advice ? &condition->patterns[j] : NULL;
        if (pattern)
            add_note(notes,
                     "In %s, the %s %s is plain text but for its stars. If more was meant: %s.",
                     owner, slots->names[condition->slot],
                     slots_show(slots, condition->slot, pattern->text).text, pattern->advice);
    }
}

static void note_exempt(const struct slots *slots, const struct match *match, json_t *notes)
{
    AUTO_FREE char *text = NULL;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));

    fputs("No limit applies ", out);
    write_match(out, slots, match);
    fputc('.', out);
    fclose(out);
    json_array_append_new(notes, json_of_bytes(text, length));
}

void check_note_matches(const struct request_policy *policy, json_t *notes)
{
    for (size_t i = 0; i < policy->exempt_count; i++) {
        note_exempt(&policy->slots, &policy->exempt[i], notes);
        note_patterns(&policy->slots, &policy->exempt[i], "exempt", notes);
    }
    for (size_t i = 0; i < policy->count; i++)
        note_patterns(&policy->slots, &policy->limits[i].match, policy->limits[i].name, notes);
}
