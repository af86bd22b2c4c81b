/* Reading one of the kernel's tables over netlink. */
#pragma once

#include <linux/rtnetlink.h>

#include "base/text.h"

typedef void netlink_handler(void *context, const struct nlmsghdr *message);

/* Sends a request for a dump, and hands over each message of the answer. Returns 0 or -errno. */
int netlink_dump(int fd, const struct nlmsghdr *request, netlink_handler *handler, void *context);
/* The same, on a socket of its own for a protocol such as NETLINK_ROUTE. */
int netlink_dump_once(int protocol, const struct nlmsghdr *request, netlink_handler *handler,
                      void *context);

/* An attribute's value, which may be more attributes; empty if there is none of that type. */
static inline struct text netlink_attribute(struct text within, unsigned type)
{
    int left = (int)within.length;

    for (const struct rtattr *at = (const void *)within.data; RTA_OK(at, left);
         at = RTA_NEXT(at, left))
        if ((at->rta_type & NLA_TYPE_MASK) == type)
            return (struct text){RTA_DATA(at), RTA_PAYLOAD(at)};
    return (struct text){0};
}

/* Copies an attribute's value, if there is one of that size. */
static inline bool netlink_read(struct text within, unsigned type, void *value, size_t size)
{
    struct text found = netlink_attribute(within, type);

    if (found.length == size)
        memcpy(value, found.data, size);
    return found.length == size;
}
