#include "packet/netlink.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/memory.h"

int netlink_dump(int fd, const struct nlmsghdr *request, netlink_handler *handler, void *context)
{
    struct nlmsghdr answer[(32 << 10) / sizeof(struct nlmsghdr)];

    if (send(fd, request, request->nlmsg_len, 0) < 0)
        return -errno;
    for (ssize_t left; (left = recv(fd, answer, sizeof answer, MSG_DONTWAIT)) > 0;) {
        for (const struct nlmsghdr *at = answer; NLMSG_OK(at, left); at = NLMSG_NEXT(at, left)) {
            if (at->nlmsg_type == NLMSG_DONE || at->nlmsg_type == NLMSG_ERROR)
                return *(const int *)NLMSG_DATA(at);
            handler(context, at);
        }
    }
    return -errno;
}

int netlink_dump_once(int protocol, const struct nlmsghdr *request, netlink_handler *handler,
                      void *context)
{
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, protocol);

    return fd < 0 ? -errno : netlink_dump(fd, request, handler, context);
}
