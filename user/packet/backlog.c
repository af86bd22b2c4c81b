#include "packet/backlog.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <string.h>

#include "packet/netlink.h"
#include "terms.h"

int backlog_open(struct error *err)
{
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

    return fd < 0 ? fail_errno(err, "cannot ask about sockets") : fd;
}

static bool is_on_loopback(const struct inet_diag_msg *socket)
{
    const struct in6_addr *address = (const void *)socket->id.idiag_src;

    if (socket->idiag_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(address))
        return IN6_IS_ADDR_LOOPBACK(address);
    return ntohl(socket->id.idiag_src[socket->idiag_family == AF_INET ? 0 : 3]) >> 24 ==
           IN_LOOPBACKNET;
}

/* A listener's queue is of connections that it has yet to accept, and a UDP socket's of bytes. */
static struct socket_backlog backlog_of(const struct nlmsghdr *header, int protocol)
{
    const struct inet_diag_msg *socket = NLMSG_DATA(header);
    struct text all = {(const char *)(socket + 1),
                       header->nlmsg_len - NLMSG_LENGTH(sizeof *socket)};
    struct text reported = netlink_attribute(all, INET_DIAG_SKMEMINFO);
    uint32_t memory[SK_MEMINFO_VARS] = {0};
    bool is_tcp = protocol == IPPROTO_TCP;

    if (reported.length >= sizeof memory)
        memcpy(memory, reported.data, sizeof memory);
    return (struct socket_backlog){
        .id = (uint64_t)socket->id.idiag_cookie[1] << 32 | socket->id.idiag_cookie[0],
        .service = (is_tcp ? SERVICE_TCP_SYN : SERVICE_UDP) + ntohs(socket->id.idiag_sport),
        .queued = socket->idiag_rqueue,
        .room = is_tcp ? socket->idiag_wqueue : memory[SK_MEMINFO_RCVBUF],
        .drops = memory[SK_MEMINFO_DROPS],
        .is_on_loopback = is_on_loopback(socket)};
}

struct reader {
    int protocol;
    backlog_handler *handler;
    void *context;
};

static void read_socket(void *argument, const struct nlmsghdr *message)
{
    const struct reader *reader = argument;
    struct socket_backlog backlog = backlog_of(message, reader->protocol);

    reader->handler(reader->context, &backlog);
}

static int read_family(int fd, int family, int protocol, backlog_handler *handler, void *context)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 sockets;
    } request = {{.nlmsg_len = sizeof request,
                  .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                  .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
                 {.sdiag_family = (uint8_t)family,
                  .sdiag_protocol = (uint8_t)protocol,
                  .idiag_ext = 1 << (INET_DIAG_SKMEMINFO - 1),
                  .idiag_states = 1 << (protocol == IPPROTO_TCP ? TCP_LISTEN : TCP_CLOSE)}};
    struct reader reader = {protocol, handler, context};

    return netlink_dump(fd, &request.header, read_socket, &reader);
}

int backlog_read(int fd, int protocol, backlog_handler *handler, void *context, struct error *err)
{
    int code = read_family(fd, AF_INET, protocol, handler, context)
                   ?: read_family(fd, AF_INET6, protocol, handler, context);

    if (code == -ENOENT)
        return fail(err, code, "the kernel cannot list its sockets without the module %s_diag",
                    protocol == IPPROTO_TCP ? "tcp" : "udp");
    return code < 0 ? fail(err, code, "cannot list the sockets: %s", strerror(-code)) : 0;
}
