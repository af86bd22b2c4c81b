#include "daemon/guard.h"

#include <glob.h>
#include <ifaddrs.h>
#include <netinet/tcp.h>

#include "engine/manage.h"
#include "packet/filter.h"
#include "packet/live_rules.h"
#include "packet/local_addresses.h"

/* A keystroke's packet. */
enum { TYPICAL_LENGTH = 100 };

struct guarded {
    ip_address addresses[SIDES];
    unsigned source_port, port;
    bool banned;
    char live_rule[NAME_SIZE]; /* one that may drop its packets, or "" */
};

/* One of a connection's packets, as the filter would see it. */
struct guarded_packet {
    struct packet_probe probe;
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

struct guard guard_of(const char *connections)
{
    struct guard guard = {0};

    for (struct text rest = text_of(connections ?: ""); rest.data;) {
        struct text line = text_cut(&rest, '\n');
        struct guarded one = {0};

        if (!take_endpoint(&line, &one.addresses[SIDE_SOURCE], &one.source_port) ||
            !take_endpoint(&line, &one.addresses[SIDE_DESTINATION], &one.port))
            continue;
        one.addresses[SIDE_SOURCE] = address_without_nat64(one.addresses[SIDE_SOURCE]);
        *APPEND(guard.connections, guard.count) = one;
    }
    return guard;
}

void guard_clear(struct guard *guard)
{
    free(guard->connections);
}

void guard_note_bans(struct guard *guard, struct engine *engine)
{
    for (size_t i = 0; i < guard->count; i++) {
        struct prefix client = {guard->connections[i].addresses[SIDE_SOURCE], 128};

        guard->connections[i].banned = bans_find(engine_bans(engine), client, engine_now(engine));
    }
}

/* Loopback or a dummy device: other hosts reach its addresses through any interface. */
static bool only_holds_addresses(unsigned flags)
{
    return flags & IFF_LOOPBACK || (flags & (IFF_NOARP | IFF_POINTOPOINT)) == IFF_NOARP;
}

/* The interface that has the server's address, if packets reach it directly: those for a bond,
 * bridge or VLAN come through other interfaces first. */
static bool find_direct_interface(const ip_address addresses[SIDES], struct interface_name *name)
{
    ip_address address = addresses[SIDE_DESTINATION];
    AUTO_IFADDRS struct ifaddrs *all = NULL;
    glob_t lower;

    name->text[0] = '\0';
    getifaddrs(&all);
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        ip_address own;

        if (only_holds_addresses(one->ifa_flags) && addresses[SIDE_SOURCE] != address)
            continue;
        if (one->ifa_addr && address_of_socket(one->ifa_addr, &own) && own == address)
            snprintf(name->text, sizeof name->text, "%.*s", (int)strcspn(one->ifa_name, ":"),
                     one->ifa_name);
    }

    bool stacked =
        glob(words_printf("/sys/class/net/%s/lower_*", name->text).text, 0, NULL, &lower) == 0;
    globfree(&lower);
    return name->text[0] && !stacked;
}

static void describe_packet(const struct guarded *connection, struct guarded_packet *packet)
{
    struct packet_probe *probe = &packet->probe;

    *probe = packet_probe_unknown();
    probe->has_destination = probe->matches_no_payload = true;
    probe->numbers[FIELD_FRAGMENT] = probe->numbers[FIELD_UNSOLICITED] = false;
    memcpy(probe->addresses, connection->addresses, sizeof probe->addresses);
    probe->numbers[FIELD_SOURCE_PORT] = (int)connection->source_port;
    probe->numbers[FIELD_LENGTH] = TYPICAL_LENGTH;
    if (find_direct_interface(probe->addresses, &packet->interface))
        probe->interface = packet->interface.text;
}

/* A flood may take all of a live rule's shared level from an operator who is not yet trusted. */
static bool may_starve(const struct packet_rule *rule, bool is_syn)
{
    const nanos slowest[UNITS] = {100 * MILLISECOND, 100 * MICROSECOND};

    for (enum unit unit = 0; unit < UNITS && !is_syn; unit++)
        if (rule->limits[METER(LEVEL_SOURCE, unit)].burst &&
            packet_limit_step(&rule->limits[METER(LEVEL_SOURCE, unit)]) > slowest[unit])
            return true;
    return rule->action == ACTION_DROP || packet_rule_has_level(rule, LEVEL_NETWORK) ||
           packet_rule_has_level(rule, LEVEL_TOTAL);
}

/* Such a rule often goes by a flood's length, which a bare ACK or a SYN may have too. */
static bool live_rule_hits(const struct packet_rule *rule, const struct guarded *connection)
{
    static const int flags[] = {TH_SYN, TH_ACK, TH_ACK | TH_PUSH};
    struct guarded_packet seen;

    describe_packet(connection, &seen);
    seen.probe.numbers[FIELD_LENGTH] = -1;
    for (size_t i = 0; i < COUNT_OF(flags) && !rule->dry_run; i++) {
        seen.probe.service =
            (flags[i] == TH_SYN ? SERVICE_TCP_SYN : SERVICE_TCP) + connection->port;
        seen.probe.numbers[FIELD_TCP_FLAGS] = flags[i];
        if (packet_match_test(&rule->match, &seen.probe) != MATCH_NEVER &&
            may_starve(rule, flags[i] == TH_SYN))
            return true;
    }
    return false;
}

/* False if the filter never judges the connection's packets. */
static bool is_exposed(const struct policy *policy, const struct guarded *connection,
                       struct guarded_packet *packet)
{
    if (policy->dry_run || address_set_contains(&policy->allow, connection->addresses[SIDE_SOURCE]))
        return false;
    describe_packet(connection, packet);
    return packet->probe.interface ? packet_policy_interface(&policy->packets,
                                                             packet->probe.interface) != NULL
                                   : policy->packets.interface_count > 0;
}

void guard_note_live_rules(struct guard *guard, const struct filter *filter)
{
    struct live_list list =
        filter ? live_rules_list(&filter->maps, clock_boot()) : (struct live_list){0};
    struct error unused;

    for (size_t i = 0; i < list.count && guard->count; i++) {
        AUTO_LIVE_RULE struct live_rule *live = NULL;

        if (live_rules_read(&filter->maps, list.numbers[i], &live, &unused))
            continue;
        for (struct guarded *one = guard->connections; one < guard->connections + guard->count;
             one++) {
            struct guarded_packet seen;

            /* One that it meets already is one that the operator has forced, and lives with. */
            if (!is_exposed(filter->policy, one, &seen) && live_rule_hits(live_rule_of(live), one))
                memcpy(one->live_rule, live_rule_of(live)->name, NAME_SIZE);
        }
    }
}

static const struct packet_rule *dropping_rule(const struct packet_policy *policy,
                                               struct packet_probe probe, enum service service)
{
    probe.service = service;
    probe.numbers[FIELD_TCP_FLAGS] = service < SERVICE_TCP_SYN ? TH_ACK : TH_SYN;
    for (size_t i = 0; i < policy->rule_count; i++) {
        const struct packet_rule *rule = &policy->rules[i];
        enum certainty certainty = packet_match_test(&rule->match, &probe);

        if (certainty != MATCH_NEVER && rule->action == ACTION_DROP && !rule->dry_run)
            return rule;
        if (certainty == MATCH_ALWAYS)
            break;
    }
    return NULL;
}

static int check_one(const struct guarded *connection, const struct policy *policy,
                     struct error *err)
{
    ip_address client = connection->addresses[SIDE_SOURCE];
    const struct packet_policy *packets = &policy->packets;
    struct guarded_packet seen;

    if (!is_exposed(policy, connection, &seen))
        return 0;
    if (connection->banned || address_set_contains(&policy->deny, client))
        return fail(err, -EPERM, connection->banned ? "a ban" : "`deny`");
    if (connection->live_rule[0])
        return fail(err, -EPERM, "the live rule \"%s\"", connection->live_rule);

    const struct packet_rule *rule =
        dropping_rule(packets, seen.probe, SERVICE_TCP + connection->port)
            ?: dropping_rule(packets, seen.probe, SERVICE_TCP_SYN + connection->port);
    return rule ? fail(err, -EPERM, "rule \"%s\" on line %u", rule->name, rule->line) : 0;
}

/* `cause` is NULL to blame what cuts off the first connection. */
static int check_all(const struct guard *guard, const struct policy *policy, const char *cause,
                     struct error *err)
{
    struct error culprit;

    if (guard->count == 0)
        return 0;
    for (size_t i = guard->count; i-- > 0;)
        if (check_one(&guard->connections[i], policy, &culprit) == 0)
            return 0;
    return fail(err, -ELOCKOUT,
                "%s would cut off your SSH connection from %s; add your address to `allow`, try "
                "it with --revert-after 60s, or use --force",
                cause ?: culprit.text,
                address_words(guard->connections->addresses[SIDE_SOURCE]).text);
}

int guard_check_policy(const struct guard *guard, const struct policy *policy, struct error *err)
{
    return check_all(guard, policy, NULL, err);
}

int guard_check_ban(struct guard *guard, const struct policy *policy, struct prefix ban,
                    struct error *err)
{
    bool hits = false;

    for (size_t i = 0; i < guard->count; i++)
        if (prefix_contains(ban, guard->connections[i].addresses[SIDE_SOURCE]))
            hits = guard->connections[i].banned = true;
    return hits ? check_all(guard, policy, "this ban", err) : 0;
}

int guard_check_live_rule(const struct guard *guard, const struct policy *policy,
                          const struct live_rule *rule, struct error *err)
{
    struct guarded_packet seen;

    for (size_t i = 0; i < guard->count; i++)
        if (!is_exposed(policy, &guard->connections[i], &seen) ||
            !live_rule_hits(live_rule_of(rule), &guard->connections[i]))
            return 0;
    if (guard->count == 0)
        return 0;

    struct words client = address_words(guard->connections->addresses[SIDE_SOURCE]);
    return fail(err, -ELOCKOUT,
                "this rule may cut off your SSH connection from %s; add `not: {port: %u}` to its "
                "match, or use --force with a short --for",
                client.text, guard->connections->port);
}
