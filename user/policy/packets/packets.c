#include "policy/packets/packets.h"

#include <sys/param.h>

const char *const attach_mode_names[ATTACH_MODES] = {"auto", "native", "generic", "tc"};
const char *const reason_names[REASONS] = {REASON_TABLE(AS_NAME)};
const char *const rank_names[RANKS] = {RANK_TABLE(AS_NAME)};

/* The most take 700 MB. */
enum { DEFAULT_SOURCES = 1000000, LEAST_SOURCES = 1, MOST_SOURCES = 32000000 };

/* The table orders its entries by 60 bits of time, 36 years, and the uptime needs the rest. */
#define LONGEST_REFILL (5 * 365 * DAY)
#define LONGEST_BLOCK (365 * DAY)
/* Slower, and one merged packet of 512 kB would take longer than LONGEST_REFILL. */
#define SLOWEST_BYTE (5 * MINUTE)
/* 10 Tbit/s, or 1,250 billion packets a second. */
#define SHORTEST_STEP 0.0008L

/* The allowance for stray fragments. The kernel keeps one for up to a minute, in up to 4 kB, and
 * reassembles nothing once they fill 4 MB; so all sources together get 500 in a minute. One
 * source's burst holds the largest datagram in the smallest fragments. */
static const struct packet_limit strays_of_a_source = {{.amount = 2, .period = SECOND}, 128};
static const struct packet_limit all_strays = {{.amount = 4, .period = SECOND}, 256};

const unsigned default_prefixes[KEYED_LEVELS][FAMILIES] = {{32, 64}, {24, 48}};

long double packet_limit_step(const struct packet_limit *limit)
{
    return (long double)limit->rate.period * (limit->rate.unit == RATE_BITS ? 8 : 1) /
           limit->rate.amount;
}

bool packet_rule_has_level(const struct packet_rule *rule, enum level level)
{
    return rule->limits[METER(level, UNIT_PACKETS)].burst ||
           rule->limits[METER(level, UNIT_BYTES)].burst ||
           (level == LEVEL_TOTAL && rule->is_automatic);
}

static int read_interface(const struct node *node, struct interface *interface, struct error *err)
{
    const struct node *name = node, *mode = NULL;
    int choice = MODE_AUTO;

    if (node->kind == NODE_MAP)
        TRY(node_fields(node, err, {"name", &name}, {"mode", &mode}));
    if (!name)
        return node_fail(node, err, "the interface needs a name");
    TRY(node_interface_name(name, &interface->name, err));
    TRY(node_choice(mode, attach_mode_names, ATTACH_MODES, &choice, err));
    interface->mode = choice;
    return 0;
}

const struct interface *packet_policy_interface(const struct packet_policy *policy,
                                                const char *name)
{
    for (size_t i = 0; i < policy->interface_count; i++)
        if (strcmp(policy->interfaces[i].name.text, name) == 0)
            return &policy->interfaces[i];
    return NULL;
}

static int read_interfaces(const struct node *node, struct packet_policy *policy, struct error *err)
{
    if (node_length(node) > MAX_INTERFACES)
        return node_fail(node, err, "a policy holds at most %d interfaces", MAX_INTERFACES);
    for (size_t i = 0; i < node_length(node); i++) {
        struct interface *interface = APPEND(policy->interfaces, policy->interface_count);

        TRY(read_interface(node_item(node, i), interface, err));
        if (packet_policy_interface(policy, interface->name.text) != interface)
            return node_fail(node_item(node, i), err, "%s is listed twice", interface->name.text);
    }
    return 0;
}

static int check_limit(const struct node *node, const struct packet_limit *limit, struct error *err)
{
    if (!limit->rate.amount)
        return node_fail(node, err, "a rate of 0 passes nothing; write `action: drop` for that");

    long double step = packet_limit_step(limit);
    if (step < SHORTEST_STEP * 0.999L)
        return node_fail(node, err,
                         "the rate is too high: the most is 10Tbit/s, or 1250G packets/s");
    if (limit->rate.unit != RATE_COUNT && step > SLOWEST_BYTE)
        return node_fail(node, err, "the rate is too low: the least is 288B/day");
    if (step * limit->burst > LONGEST_REFILL)
        return node_fail(node, err, "at this rate the burst would take over five years to refill");
    return 0;
}

/* RATE, or {rate: RATE, burst: N}. */
static int read_limit(const struct node *node, struct packet_limit *limit, struct error *err)
{
    const struct node *rate = node, *burst = NULL;

    if (node->kind == NODE_MAP)
        TRY(node_fields(node, err, {"rate", &rate}, {"burst", &burst}));
    if (!rate)
        return node_fail(node, err, "the limit needs a rate");
    TRY(node_rate(rate, &limit->rate, err));
    limit->burst = howmany(limit->rate.amount, limit->rate.unit == RATE_BITS ? 8 : 1);
    if (limit->rate.unit == RATE_COUNT)
        TRY(node_count(burst, 1, MAX_QUANTITY, &limit->burst, err));
    else
        TRY(node_size(burst, 1, MAX_QUANTITY, &limit->burst, err));
    return check_limit(node, limit, err);
}

static int read_level(const struct node *node, enum level level, struct packet_rule *rule,
                      struct error *err)
{
    if (node && !node_length(node))
        return node_fail(node, err, "%s needs a rate, such as 100/s", reason_names[level]);
    for (size_t i = 0; i < node_length(node); i++) {
        const struct node *item = node_item(node, i);
        struct packet_limit limit = {0};

        if (item->text && keyword_equal(item->text, "auto")) {
            if (level != LEVEL_TOTAL)
                return node_fail(item, err,
                                 "only total can be auto; %s needs a rate, such as 100/s",
                                 reason_names[level]);
            rule->is_automatic = true;
            continue;
        }
        TRY(read_limit(item, &limit, err));

        enum unit unit = limit.rate.unit == RATE_COUNT ? UNIT_PACKETS : UNIT_BYTES;
        if (rule->limits[METER(level, unit)].burst)
            return node_fail(item, err,
                             "%s takes one packet limit and one byte limit, not two of a kind",
                             reason_names[level]);
        rule->limits[METER(level, unit)] = limit;
    }
    return 0;
}

/* 24 or /24. */
static int read_prefix_length(const struct node *node, unsigned most, unsigned *length,
                              struct error *err)
{
    uint64_t value = *length;

    if (!node)
        return 0;

    struct node bare = *node;
    if (bare.text && bare.text[0] == '/')
        bare.text++;
    TRY(node_count(&bare, 0, most, &value, err));
    *length = (unsigned)value;
    return 0;
}

static int read_prefixes(const struct node *node, struct packet_rule *rule, struct error *err)
{
    const struct node *levels[KEYED_LEVELS];

    memcpy(rule->prefixes, default_prefixes, sizeof rule->prefixes);
    TRY(node_fields(node, err, {"source", &levels[LEVEL_SOURCE]},
                    {"network", &levels[LEVEL_NETWORK]}));
    for (int level = 0; level < KEYED_LEVELS; level++) {
        const struct node *ipv4, *ipv6;

        TRY(node_fields(levels[level], err, {"ipv4", &ipv4}, {"ipv6", &ipv6}));
        TRY(read_prefix_length(ipv4, 32, &rule->prefixes[level][FAMILY_IPV4], err));
        TRY(read_prefix_length(ipv6, 128, &rule->prefixes[level][FAMILY_IPV6], err));
    }
    for (int family = 0; node && family < FAMILIES; family++) {
        unsigned source = rule->prefixes[LEVEL_SOURCE][family];
        unsigned network = rule->prefixes[LEVEL_NETWORK][family];

        if (packet_rule_has_level(rule, LEVEL_NETWORK) && network > source)
            return node_fail(node, err, "a network (/%u) cannot be narrower than a source (/%u)",
                             network, source);
    }
    return 0;
}

static int read_action(const struct node *node, const struct node *action, struct packet_rule *rule,
                       struct error *err)
{
    static const char *const names[] = {"pass", "drop"};
    bool limits = false;
    int choice = 0;

    for (enum level level = 0; level < LEVELS; level++)
        limits |= packet_rule_has_level(rule, level);
    TRY(node_choice(action, names, COUNT_OF(names), &choice, err));
    rule->action = !action ? ACTION_LIMIT : choice ? ACTION_DROP : ACTION_PASS;
    if (action && limits)
        return node_fail(action, err, "a rule has an action or limits, not both");
    if (!action && !limits)
        return node_fail(node, err,
                         "rule \"%s\" does nothing: give it per_source, per_network, new_sources, "
                         "total or an action",
                         rule->name);
    return 0;
}

static int read_rule(const struct node *node, struct packet_rule *rule, struct error *err)
{
    const struct node *name, *match, *levels[LEVELS], *block, *prefixes, *action, *challenge,
        *dry_run;

    TRY(node_fields(node, err, {"name", &name}, {"match", &match},
                    {reason_names[LEVEL_SOURCE], &levels[LEVEL_SOURCE]},
                    {reason_names[LEVEL_NETWORK], &levels[LEVEL_NETWORK]},
                    {reason_names[LEVEL_NEW_SOURCES], &levels[LEVEL_NEW_SOURCES]},
                    {reason_names[LEVEL_TOTAL], &levels[LEVEL_TOTAL]}, {"block", &block},
                    {"prefixes", &prefixes}, {"action", &action}, {"challenge", &challenge},
                    {"dry_run", &dry_run}));
    if (!name && !rule->name[0])
        return node_fail(node, err, "the rule needs a name");
    if (match && match->kind == NODE_EMPTY)
        return node_fail(match, err, "match is empty; leave it out to match every packet");
    rule->line = node->line;
    TRY(node_name(name, rule->name, err));
    TRY(packet_match_read(match, &rule->match, err));
    for (enum level level = 0; level < LEVELS; level++)
        TRY(read_level(levels[level], level, rule, err));
    TRY(read_action(node, action, rule, err));
    TRY(read_prefixes(prefixes, rule, err));
    TRY(node_duration(block, MILLISECOND, LONGEST_BLOCK, &rule->block, err));
    if (block && !levels[LEVEL_SOURCE])
        return node_fail(block, err, "block goes with per_source, which this rule lacks");
    if (rule->is_automatic && !packet_match_has_syns(&rule->match) &&
        !packet_match_has_udp(&rule->match))
        return node_fail(
            levels[LEVEL_TOTAL], err,
            "auto follows a server's UDP or listening TCP socket, and this rule matches "
            "neither UDP nor SYNs; give it a rate");
    rule->challenges = true;
    TRY(node_bool(challenge, &rule->challenges, err));
    return node_bool(dry_run, &rule->dry_run, err);
}

static int check_rule(const struct node *node, const struct packet_policy *policy,
                      const struct packet_rule *rule, struct error *err)
{
    for (const struct packet_rule *earlier = policy->rules; earlier < rule; earlier++) {
        if (strcmp(earlier->name, rule->name) == 0)
            return node_fail(node, err, "the rule on line %u is already named \"%s\"",
                             earlier->line, rule->name);
        if (packet_match_covers(&earlier->match, &rule->match))
            return node_fail(node, err,
                             "rule \"%s\" can never match: \"%s\" on line %u hides it completely; "
                             "put the narrower rule first",
                             rule->name, earlier->name, earlier->line);
    }
    return 0;
}

static int read_rules(const struct packet_nodes *nodes, bool dry_run, struct packet_policy *policy,
                      struct error *err)
{
    const struct node *node = nodes->rules;

    if (node_length(node) > MAX_RULES)
        return node_fail(node_item(node, MAX_RULES), err, "a policy holds at most %d packet rules",
                         MAX_RULES);
    for (size_t i = 0; i < node_length(node); i++) {
        struct packet_rule *rule = APPEND(policy->rules, policy->rule_count);

        snprintf(rule->name, sizeof rule->name, "%s", nodes->default_name ?: "");
        TRY(read_rule(node_item(node, i), rule, err));
        TRY(check_rule(node_item(node, i), policy, rule, err));
        rule->dry_run |= dry_run;
    }
    return 0;
}

/* `payloads` and the policy's terms are counted up to this one. */
static int check_term(const struct node *node, const struct packet_policy *policy,
                      const struct packet_rule *rule, const struct packet_match *match,
                      size_t payloads, struct error *err)
{
    if (policy->term_count > MAX_RULES)
        return node_fail(node, err, "a policy holds at most %d packet rules and `not` matches",
                         MAX_RULES);
    if (payloads > MAX_PAYLOADS)
        return node_fail(node, err, "a policy holds at most %d payloads", MAX_PAYLOADS);
    for (size_t i = 0; policy->interface_count && i < match->interface_count; i++)
        if (!packet_policy_interface(policy, match->interfaces[i].text))
            return node_fail(node, err, "rule \"%s\" matches on %s, which is not in `interfaces`",
                             rule->name, match->interfaces[i].text);
    return 0;
}

static int list_terms(const struct node *rules, struct packet_policy *policy, struct error *err)
{
    size_t payloads = 0;

    for (size_t i = 0; i < policy->rule_count; i++)
        APPEND(policy->terms, policy->term_count)->match = &policy->rules[i].match;
    for (size_t i = 0; i < policy->term_count; i++) {
        const struct packet_match *match = policy->terms[i].match;
        size_t rule = i;

        while (rule >= policy->rule_count)
            rule = policy->terms[rule].parent;
        for (size_t n = 0; n < match->negation_count; n++)
            *APPEND(policy->terms, policy->term_count) =
                (struct packet_term){&match->negations[n], i};
        payloads += match->payload_count;
        TRY(check_term(node_item(rules, rule), policy, &policy->rules[rule], match, payloads, err));
    }
    return 0;
}

/* It only counts unless some rule can really drop. */
static void add_fragment_allowance(struct packet_policy *policy)
{
    struct packet_rule *strays = &policy->fragments;

    strays->action = policy->rule_count ? ACTION_LIMIT : ACTION_PASS;
    strays->dry_run = true;
    for (size_t i = 0; i < policy->rule_count; i++)
        strays->dry_run &= policy->rules[i].dry_run || policy->rules[i].action == ACTION_PASS;
    strays->limits[METER(LEVEL_SOURCE, UNIT_PACKETS)] = strays_of_a_source;
    strays->limits[METER(LEVEL_TOTAL, UNIT_PACKETS)] = all_strays;
    memcpy(strays->prefixes, default_prefixes, sizeof strays->prefixes);
}

int packet_policy_read(const struct packet_nodes *nodes, bool dry_run, struct packet_policy *policy,
                       struct error *err)
{
    policy->sources = DEFAULT_SOURCES;
    TRY(node_count(nodes->sources, LEAST_SOURCES, MOST_SOURCES, &policy->sources, err));
    TRY(read_interfaces(nodes->interfaces, policy, err));
    TRY(read_rules(nodes, dry_run, policy, err));
    TRY(list_terms(nodes->rules, policy, err));
    add_fragment_allowance(policy);
    return 0;
}

void packet_policy_clear(struct packet_policy *policy)
{
    for (size_t i = 0; i < policy->rule_count; i++)
        packet_match_clear(&policy->rules[i].match);
    free(policy->terms);
    free(policy->rules);
    free(policy->interfaces);
}
