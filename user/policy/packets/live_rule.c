#include "policy/packets/live_rule.h"

#define LONGEST_LIFE (30 * DAY)

_Static_assert(LIVE_NAME_SIZE >= NAME_SIZE + sizeof LIVE_PREFIX, "a name fits");

static bool names_file(const char *key)
{
    return keyword_equal(key, "file") || keyword_equal(key, "country") || keyword_equal(key, "asn");
}

/* The daemon reads the text again after a restart, when a file may have changed or gone. */
static int refuse_files(const struct node *node, struct error *err)
{
    for (size_t i = 0; i < node->count; i++) {
        if (node->kind == NODE_MAP && names_file(node->keys[i]->text))
            return node_fail(node, err,
                             "a live rule reads no file or database; list the addresses, ban them, "
                             "or put the rule in the policy");
        TRY(refuse_files(node->items[i], err));
    }
    return 0;
}

static int check_sizes(const struct packet_policy *packets, struct error *err)
{
    if (packets->term_count > LIVE_TERMS)
        return fail(err, -E2BIG, "there is room for %d live rules and `not` matches", LIVE_TERMS);
    for (size_t i = 0; i < packets->term_count; i++) {
        const struct packet_match *match = packets->terms[i].match;

        if (match->payload_count > LIVE_PAYLOADS)
            return fail(err, -E2BIG, "a live rule's match holds %d payloads", LIVE_PAYLOADS);
        for (enum side side = 0; side < SIDES; side++)
            if (match->addresses[side] && match->addresses[side]->count > LIVE_RANGES)
                return fail(err, -E2BIG,
                            "a live rule's list holds %d addresses or ranges; `rateweir ban` "
                            "takes any number",
                            LIVE_RANGES);
    }
    return 0;
}

static const char *policy_feature(const struct packet_rule *rule)
{
    if (rule->action == ACTION_PASS)
        return "`action: pass`";
    if (packet_rule_has_level(rule, LEVEL_NEW_SOURCES))
        return "`new_sources`";
    if (rule->is_automatic)
        return "`total: auto`";
    return rule->block ? "`block`" : NULL;
}

int live_rule_parse(const char *text, const char *name, struct live_rule **out, struct error *err)
{
    AUTO_LIVE_RULE struct live_rule *live = xcalloc(1, sizeof *live);
    CLEANUP(document_free_cleanup) struct document *document = NULL;

    live->text = xstrdup(text);
    address_lists_init(&live->lists);
    if (strlen(text) >= LIVE_TEXT_SIZE)
        return fail(err, -E2BIG, "a live rule must be shorter than %d bytes", LIVE_TEXT_SIZE);
    TRY(document_parse("rule", text_of(text), &live->lists, &document, err));

    struct packet_nodes nodes = {.rules = document_root(document), .default_name = name};
    if (node_length(nodes.rules) != 1 || node_item(nodes.rules, 0)->kind != NODE_MAP)
        return fail(err, -EINVAL,
                    "expected one rule, such as {match: {protocol: udp, port: 53}, action: drop}");
    TRY(refuse_files(nodes.rules, err));
    TRY(packet_policy_read(&nodes, false, &live->packets, err));
    TRY(check_sizes(&live->packets, err));

    const char *feature = policy_feature(live->packets.rules);
    if (feature)
        return fail(err, -EINVAL,
                    "%s is only for the policy's rules; a live rule takes `action: drop`, "
                    "per_source, per_network and total",
                    feature);
    live->packets.rules->challenges = false;
    *out = TAKE(live);
    return 0;
}

void live_rule_free(struct live_rule *rule)
{
    packet_policy_clear(&rule->packets);
    address_lists_clear(&rule->lists);
    free(rule->text);
    free(rule);
}

int live_duration_parse(const char *text, nanos *duration, struct error *err)
{
    if (duration_parse(text, duration, err) || *duration < MILLISECOND || *duration > LONGEST_LIFE)
        return fail(err, -EINVAL,
                    "a live rule lasts from 1ms to 30 days, as in 10min or 1h; one that is to stay "
                    "belongs in the policy");
    return 0;
}
