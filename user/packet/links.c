#include "packet/links.h"

#include "base/memory.h"
#include "packet/netlink.h"

static bool is_kind(struct text info, const char *kind)
{
    return text_equal(netlink_attribute(info, IFLA_INFO_KIND),
                      (struct text){kind, strlen(kind) + 1});
}

static void add_link(void *argument, const struct nlmsghdr *message)
{
    struct links *links = argument;
    const struct ifinfomsg *header = NLMSG_DATA(message);
    struct text all = {(const char *)IFLA_RTA(header), IFLA_PAYLOAD(message)};
    struct text info = netlink_attribute(all, IFLA_LINKINFO);
    struct net_link *link = APPEND(links->items, links->count);
    uint8_t filters_vlans = 0;

    link->index = (unsigned)header->ifi_index;
    link->is_bond = is_kind(info, "bond");
    snprintf(link->name, sizeof link->name, "%.*s", TEXT_ARGS(netlink_attribute(all, IFLA_IFNAME)));
    netlink_read(all, IFLA_MASTER, &link->master, sizeof link->master);
    if ((is_kind(info, "vlan") || is_kind(info, "macvlan") || is_kind(info, "ipvlan")) &&
        !netlink_attribute(all, IFLA_LINK_NETNSID).length)
        netlink_read(all, IFLA_LINK, &link->parent, sizeof link->parent);
    if (is_kind(info, "vlan")) {
        link->untags = link->parent;
        netlink_read(netlink_attribute(info, IFLA_INFO_DATA), IFLA_VLAN_ID, &link->vlan,
                     sizeof link->vlan);
    }
    if (is_kind(info, "bridge"))
        netlink_read(netlink_attribute(info, IFLA_INFO_DATA), IFLA_BR_VLAN_FILTERING,
                     &filters_vlans, sizeof filters_vlans);
    if (filters_vlans || is_kind(info, "openvswitch"))
        link->untags = link->index;
}

int links_read(struct links *links, struct error *err)
{
    struct {
        struct nlmsghdr header;
        struct ifinfomsg all;
    } request = {.header = {.nlmsg_len = sizeof request,
                            .nlmsg_type = RTM_GETLINK,
                            .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP}};
    int code = netlink_dump_once(NETLINK_ROUTE, &request.header, add_link, links);

    return code < 0 ? fail(err, code, "cannot list the interfaces: %s", strerror(-code)) : 0;
}

void links_free(struct links *links)
{
    free(links->items);
}

const struct net_link *links_find(const struct links *links, unsigned index)
{
    for (size_t i = 0; i < links->count; i++)
        if (links->items[i].index == index)
            return &links->items[i];
    return NULL;
}

bool links_carries_vlans(const struct links *links, unsigned index)
{
    for (const struct net_link *link; (link = links_find(links, index)); index = link->master)
        for (size_t i = 0; i < links->count; i++)
            if (links->items[i].untags == index)
                return true;
    return false;
}
