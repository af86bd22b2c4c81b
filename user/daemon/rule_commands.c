#include "daemon/rule_commands.h"

#include "base/log.h"
#include "packet/filter.h"
#include "packet/live_status.h"

static int need_filter(const struct daemon *daemon, struct error *err)
{
    if (daemon->filter)
        return 0;
    return fail(err, -ENODEV, "no packets are being filtered: %s",
                daemon->policy->packets.interface_count
                    ? "the filter is detached, and `rateweir reload` attaches it"
                    : "the policy has no `interfaces`");
}

/* A VLAN or macvlan whose packets a listed interface beneath it has judged already. */
static bool is_judged_beneath(const struct attachment *attachment)
{
    CLEANUP(links_free) struct links links = {0};
    struct error unused;

    if (!attachment->stacking.is_upper || links_read(&links, &unused))
        return false;

    const struct net_link *link = links_find(&links, attachment->index);
    return link && link->parent;
}

/* The program that is running must be able to tell what the match asks. */
static int check_match(const struct filter *filter, const struct packet_match *match,
                       struct error *err)
{
    const struct packet_policy *policy = &filter->policy->packets;
    bool knows_unsolicited = false;

    for (size_t i = 0; i < policy->term_count; i++)
        knows_unsolicited |= policy->terms[i].match->numbers[FIELD_UNSOLICITED] != NULL;
    if (match->numbers[FIELD_UNSOLICITED] && !knows_unsolicited)
        return fail(err, -ENOTSUP,
                    "the filter follows connections only if a rule of the policy matches on "
                    "`unsolicited`, so put this one there");
    for (size_t i = 0; i < match->interface_count; i++) {
        const char *name = match->interfaces[i].text;
        const struct interface *listed = packet_policy_interface(policy, name);

        if (!listed)
            return fail(err, -ENODEV, "%s is not in the policy's `interfaces`", name);
        if (is_judged_beneath(&filter->attachments[listed - policy->interfaces]))
            return fail(err, -ENOTSUP,
                        "the packets of %s are judged on the interface beneath it; name that one",
                        name);
    }
    return 0;
}

int command_rule_add(struct daemon *daemon, struct call *call, struct error *err)
{
    CLEANUP(guard_clear) struct guard guard = guard_of(json_text_at(call->request, "ssh"));
    AUTO_LIVE_RULE struct live_rule *rule = NULL;
    nanos now = clock_boot(), duration;

    TRY(need_filter(daemon, err));

    const struct filter *filter = daemon->filter;
    const struct filter_maps *maps = &filter->maps;
    TRY(live_duration_parse(json_text_at(call->request, "for"), &duration, err));
    TRY(live_rule_parse(json_text_at(call->request, "rule"), live_rules_free_name(maps, now).text,
                        &rule, err));
    for (size_t i = 0; i < rule->packets.term_count; i++)
        TRY(check_match(filter, rule->packets.terms[i].match, err));
    TRY(guard_check_live_rule(&guard, filter->policy, rule, err));

    bool replaces = live_rules_find(maps, live_rule_of(rule)->name, now) >= 0;
    int number = live_rules_add(maps, rule, now, duration, err);
    TRY(number);
    TRY(live_rules_place(maps, &filter->policy->packets, now, err));
    log_info("added the live rule %s for %s: %s", live_rule_of(rule)->name,
             duration_words(duration).text, rule->text);
    json_object_set_new(call->result, "added", live_rule_json(maps, (unsigned)number, now));
    json_set_flag(call->result, "replaced", replaces);
    if (filter->policy->dry_run)
        json_set_text(call->result, "warning", "the policy is a dry run, so this rule only counts");
    return 0;
}

int command_rule_list(struct daemon *daemon, struct call *call, struct error *err)
{
    json_object_set_new(call->result, "rules",
                        daemon->filter ? live_rules_json(&daemon->filter->maps, clock_boot())
                                       : json_array());
    return 0;
}

int command_rule_remove(struct daemon *daemon, struct call *call, struct error *err)
{
    json_t *removed, *rule;
    size_t i;

    TRY(need_filter(daemon, err));
    TRY(live_rules_remove_named(&daemon->filter->maps, json_object_get(call->request, "names"),
                                clock_boot(), &removed, err));
    json_array_foreach (removed, i, rule)
        log_info("removed the live rule %s", without_live_prefix(json_text_at(rule, "name")));
    json_object_set_new(call->result, "removed", removed);
    return 0;
}
