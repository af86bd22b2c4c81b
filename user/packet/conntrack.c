#include "packet/conntrack.h"

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <netinet/in.h>

#include "base/memory.h"
#include "packet/netlink.h"

static ip_address address_in(struct text addresses, unsigned ipv4_type, unsigned ipv6_type)
{
    uint32_t words[4] = {0};

    if (netlink_read(addresses, ipv4_type, words, sizeof *words))
        return IPV4_FIRST | ntohl(*words);
    netlink_read(addresses, ipv6_type, words, sizeof words);
    return address_of_bytes(words);
}

static struct tracked_direction direction_of(struct text tuple)
{
    struct text addresses = netlink_attribute(tuple, CTA_TUPLE_IP);
    struct text transport = netlink_attribute(tuple, CTA_TUPLE_PROTO);
    struct tracked_direction read = {.source = address_in(addresses, CTA_IP_V4_SRC, CTA_IP_V6_SRC),
                                     .destination =
                                         address_in(addresses, CTA_IP_V4_DST, CTA_IP_V6_DST)};

    netlink_read(transport, CTA_PROTO_NUM, &read.protocol, sizeof read.protocol);
    netlink_read(transport, CTA_PROTO_SRC_PORT, &read.source_port, sizeof read.source_port);
    netlink_read(transport, CTA_PROTO_DST_PORT, &read.port, sizeof read.port);
    return read;
}

struct reader {
    conntrack_handler *handler;
    void *context;
};

static void read_flow(void *argument, const struct nlmsghdr *message)
{
    const struct reader *reader = argument;
    size_t headers = NLMSG_SPACE(sizeof(struct nfgenmsg));
    struct text all = {(const char *)message + headers, message->nlmsg_len - headers};
    uint32_t status = 0;

    netlink_read(all, CTA_STATUS, &status, sizeof status);
    reader->handler(reader->context,
                    &(struct tracked_flow){direction_of(netlink_attribute(all, CTA_TUPLE_ORIG)),
                                           direction_of(netlink_attribute(all, CTA_TUPLE_REPLY)),
                                           ntohl(status)});
}

int conntrack_read(conntrack_handler *handler, void *context, struct error *err)
{
    struct reader reader = {handler, context};
    struct {
        struct nlmsghdr header;
        struct nfgenmsg families;
    } request = {{.nlmsg_len = sizeof request,
                  .nlmsg_type = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET,
                  .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
                 {.nfgen_family = AF_UNSPEC}};

    /* Asking would load it. */
    if (access("/proc/sys/net/netfilter/nf_conntrack_count", F_OK))
        return 0;

    int code = netlink_dump_once(NETLINK_NETFILTER, &request.header, read_flow, &reader);
    return code < 0 ? fail(err, code, "cannot list the tracked connections: %s", strerror(-code))
                    : 0;
}
