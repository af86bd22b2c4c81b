#include "cli/check.h"

static void describe_subject(FILE *out, const struct packet_rule *rule, enum level level)
{
    static const char *const subjects[LEVELS] = {"each source", "each network",
                                                 "all new sources together", "all together"};

    fputs(subjects[level], out);
    if ((int)level < KEYED_LEVELS)
        fprintf(out, " (IPv4 /%u, IPv6 /%u)", rule->prefixes[level][FAMILY_IPV4],
                rule->prefixes[level][FAMILY_IPV6]);
}

static void describe_level(FILE *out, const struct packet_rule *rule, enum level level)
{
    const char *lead = " to ";

    describe_subject(out, rule, level);
    for (enum unit unit = 0; unit < UNITS; unit++) {
        const struct packet_limit *limit = &rule->limits[METER(level, unit)];

        if (limit->burst)
            fprintf(out, "%s%s (burst %s)", EXCHANGE(lead, " and "), rate_words(limit->rate).text,
                    (unit == UNIT_BYTES ? size_words : count_words)(limit->burst).text);
    }
    if (level == LEVEL_TOTAL && rule->is_automatic)
        fprintf(out, "%swhat each port's server is seen to cope with", lead);
    if (level == LEVEL_SOURCE && rule->block)
        fprintf(out, ", and block one that goes over for %s", duration_words(rule->block).text);
}

json_t *check_describe_packet_rule(const struct packet_rule *rule)
{
    AUTO_FREE char *words = NULL;
    size_t length;
    FILE *out = must(open_memstream(&words, &length));
    const char *lead = ", hold ";

    if (rule->action != ACTION_LIMIT)
        fputs(rule->action == ACTION_DROP ? "drop " : "pass ", out);
    else
        fputs("of ", out);
    fputs(rule->match.words, out);
    for (enum level level = 0; level < LEVELS; level++) {
        if (packet_rule_has_level(rule, level)) {
            fputs(EXCHANGE(lead, "; hold "), out);
            describe_level(out, rule, level);
        }
    }
    if (rule->action == ACTION_LIMIT && !rule->dry_run && packet_match_can_challenge(&rule->match))
        fputs(rule->challenges
                  ? ". TCP and DNS clients that would be dropped are asked to prove their address"
                  : ". It sends no challenges",
              out);
    fputs(rule->dry_run ? ". Dry run: it only counts." : ".", out);
    fclose(out);
    return json_pack("{ss so}", "name", rule->name, "does", json_of_bytes(words, length));
}

void check_describe_packets(const struct policy *policy, json_t *rules)
{
    for (size_t i = 0; i < policy->packets.rule_count; i++)
        json_array_append_new(rules, check_describe_packet_rule(&policy->packets.rules[i]));
}
