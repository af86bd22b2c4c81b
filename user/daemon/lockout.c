#include "daemon/lockout.h"

#include <glob.h>
#include <ifaddrs.h>

#include "engine/state.h"

#define WAYS_OUT "add your address to `allow`, try it with --revert-after 60s, or use --force"

/* A keystroke's packet. */
enum { TYPICAL_LENGTH = 100 };

struct session {
    struct packet_probe probe;
    unsigned port;
    struct interface_name interface;
};

static bool take_endpoint(struct text *rest, ip_address *address, unsigned *port)
{
    struct text host = text_cut(rest, ' '), digits = text_cut(rest, ' ');

    if (!host.length || !digits.length)
        return false;
    *port = (unsigned)strtoul(digits.data, NULL, 10) % NUMBER_RANGE;
    return address_parse(text_cut(&host, '%'), address);
}

/* The interface that has an address, if packets reach it directly: those for a bond, bridge or VLAN
 * come through other interfaces first. */
static bool find_direct_interface(ip_address address, struct interface_name *name)
{
    struct ifaddrs *all = NULL;
    glob_t lower;

    name->text[0] = '\0';
    getifaddrs(&all);
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        ip_address own;

        if (one->ifa_addr && address_of_socket(one->ifa_addr, &own) && own == address)
            snprintf(name->text, sizeof name->text, "%.*s", (int)strcspn(one->ifa_name, ":"),
                     one->ifa_name);
    }
    freeifaddrs(all);

    bool stacked =
        glob(words_printf("/sys/class/net/%s/lower_*", name->text).text, 0, NULL, &lower) == 0;
    globfree(&lower);
    return name->text[0] && !stacked;
}

/* False if the filter never judges the connection's packets. */
static bool is_exposed(const struct policy *policy, const char *connection, struct session *session)
{
    struct packet_probe *probe = &session->probe;
    struct text rest = text_of(connection);
    unsigned source_port;

    *probe = (struct packet_probe){.has_destination = true};
    if (!take_endpoint(&rest, &probe->addresses[SIDE_SOURCE], &source_port) ||
        !take_endpoint(&rest, &probe->addresses[SIDE_DESTINATION], &session->port) ||
        policy->dry_run || address_set_contains(&policy->allow, probe->addresses[SIDE_SOURCE]))
        return false;
    probe->numbers[FIELD_SOURCE_PORT] = (int)source_port;
    probe->numbers[FIELD_LENGTH] = TYPICAL_LENGTH;
    if (!find_direct_interface(probe->addresses[SIDE_DESTINATION], &session->interface))
        return policy->packets.interface_count;
    probe->interface = session->interface.text;
    return packet_policy_interface(&policy->packets, probe->interface);
}

static const struct packet_rule *dropping_rule(const struct packet_policy *policy,
                                               struct session *session, enum service service)
{
    session->probe.service = service + session->port;
    for (size_t i = 0; i < policy->rule_count; i++) {
        const struct packet_rule *rule = &policy->rules[i];
        enum certainty certainty = packet_match_test(&rule->match, &session->probe);

        if (certainty != MATCH_NEVER && rule->action == ACTION_DROP && !rule->dry_run)
            return rule;
        if (certainty == MATCH_ALWAYS)
            break;
    }
    return NULL;
}

bool lockout_is_banned(struct engine *engine, const char *connection)
{
    struct text rest = text_of(connection ?: "");
    ip_address client;
    unsigned port;

    return take_endpoint(&rest, &client, &port) &&
           bans_find(&engine->bans, (struct prefix){client, 128}, engine_now(engine));
}

int lockout_check(const struct policy *policy, const char *connection, bool banned,
                  struct error *err)
{
    struct session session;

    if (!is_exposed(policy, connection, &session))
        return 0;

    ip_address client = session.probe.addresses[SIDE_SOURCE];
    if (banned || address_set_contains(&policy->deny, client))
        return fail(err, -EPERM, "%s would cut off your SSH connection from %s; " WAYS_OUT,
                    banned ? "a ban" : "`deny`", address_words(client).text);

    const struct packet_rule *rule =
        dropping_rule(&policy->packets, &session, SERVICE_TCP)
            ?: dropping_rule(&policy->packets, &session, SERVICE_TCP_SYN);
    if (rule)
        return fail(err, -EPERM,
                    "rule \"%s\" on line %u would cut off your SSH connection from %s; " WAYS_OUT,
                    rule->name, rule->line, address_words(client).text);
    return 0;
}

int lockout_check_ban(const struct policy *policy, struct prefix ban, const char *connection,
                      struct error *err)
{
    struct session session;

    if (!is_exposed(policy, connection, &session) ||
        !prefix_contains(ban, session.probe.addresses[SIDE_SOURCE]))
        return 0;
    return fail(err, -EPERM, "this ban would cut off your SSH connection from %s; " WAYS_OUT,
                address_words(session.probe.addresses[SIDE_SOURCE]).text);
}
