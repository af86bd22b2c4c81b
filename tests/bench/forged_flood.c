/*
 * Sends UDP packets, each from another address and to another port.
 *
 *     forged_flood SECONDS
 *
 * It sends only on out0, the client's end of the veth pair that tests/network.py makes.
 */
#include <linux/if_packet.h>
#include <net/if.h>

#include "base/clock.h"
#include "base/memory.h"
#include "support/frames.h"

enum {
    BATCH = 64,
    SOURCE_AT = 26,
    PORT_AT = 36,
};

int main(int argc, char **argv)
{
    static struct frame frame;
    uint8_t frames[BATCH][64];
    struct iovec pieces[BATCH];
    struct mmsghdr messages[BATCH];
    struct sockaddr_ll link = {.sll_family = AF_PACKET, .sll_ifindex = (int)if_nametoindex("out0")};
    AUTO_CLOSE int fd = socket(AF_PACKET, SOCK_RAW, 0);

    if (argc != 2 || !link.sll_ifindex || bind(fd, (struct sockaddr *)&link, sizeof link)) {
        fputs("usage: forged_flood SECONDS, as root, where there is an interface out0\n", stderr);
        return 1;
    }
    frame_build(&(struct shape){0}, &frame);
    for (size_t i = 0; i < BATCH; i++) {
        pieces[i] = (struct iovec){memcpy(frames[i], frame.bytes, frame.length), frame.length};
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &pieces[i], .msg_iovlen = 1}};
    }

    nanos end = clock_monotonic() + strtol(argv[1], NULL, 10) * SECOND;
    for (uint32_t number = 0; clock_monotonic() < end;) {
        for (size_t i = 0; i < BATCH; i++) {
            uint32_t source = ++number * 2654435761U;

            memcpy(frames[i] + SOURCE_AT, &source, sizeof source);
            memcpy(frames[i] + PORT_AT, (char *)&source + 1, 2);
        }
        sendmmsg(fd, messages, BATCH, 0);
    }
    return 0;
}
