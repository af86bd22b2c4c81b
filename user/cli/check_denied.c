/* Lists of bogons hold the private networks, and lists of hosting providers hold proxies. */
#include <ifaddrs.h>
#include <net/if.h>

#include "cli/check.h"
#include "packet/local_addresses.h"

/* The first address of `range` that is in `deny` and not in `allow`. */
static bool find_denied(const struct policy *policy, struct address_range range, ip_address *found)
{
    const struct address_set *deny = &policy->deny, *allow = &policy->allow;

    for (ip_address from = range.first;;) {
        size_t at = address_set_seek(deny, from);

        if (at == deny->count || deny->ranges[at].first > range.last)
            return false;
        *found = deny->ranges[at].first > from ? deny->ranges[at].first : from;
        if (!address_set_contains(allow, *found))
            return true;
        from = allow->ranges[address_set_seek(allow, *found)].last;
        if (from++ >= range.last)
            return false;
    }
}

static bool is_denied(const struct policy *policy, ip_address address)
{
    return find_denied(policy, (struct address_range){address, address}, &address);
}

/* One listed neighbour is no mistake, so this asks about the host and its likely gateway. */
static void note_subnet(const struct policy *policy, const struct ifaddrs *entry, json_t *notes)
{
    ip_address address, mask;

    if (!entry->ifa_addr || !entry->ifa_netmask || !(entry->ifa_flags & IFF_UP) ||
        entry->ifa_flags & IFF_LOOPBACK || !address_of_socket(entry->ifa_addr, &address) ||
        !address_of_socket(entry->ifa_netmask, &mask))
        return;
    if (address_is_ipv4(address))
        mask |= prefix_mask(IPV4_MAPPED_BITS);

    struct prefix subnet = prefix_of(address, (unsigned)(__builtin_popcountll((uint64_t)mask) +
                                                         __builtin_popcountll(mask >> 64)));
    if (is_denied(policy, address) ||
        (subnet.length < 127 && is_denied(policy, subnet.address + 1)))
        add_note(notes,
                 "Warning: `deny` covers this host's own subnet, %s on %s. To spare it, add it "
                 "to `allow`.",
                 prefix_words(subnet).text, entry->ifa_name);
}

void check_note_denied(const struct policy *policy, json_t *notes)
{
    const struct address_set *proxies = &policy->trusted_proxies;
    AUTO_IFADDRS struct ifaddrs *list = NULL;
    ip_address found;

    getifaddrs(&list);
    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
        note_subnet(policy, entry, notes);
    for (size_t i = 0; i < proxies->count; i++) {
        if (find_denied(policy, proxies->ranges[i], &found)) {
            add_note(notes,
                     "Warning: `deny` covers the trusted proxy %s, so a packet filter would drop "
                     "all that it forwards. To spare it, add it to `allow`.",
                     address_words(found).text);
            break;
        }
    }
}
