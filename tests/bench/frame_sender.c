/* Sends UDP frames as fast as one core can, and prints the nanoseconds that each took. Over veth
 * that includes the receiver's work.
 *
 *     frame_sender INTERFACE PACKETS FIRST_SOURCE STEP
 */
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ip.h>

#include "base/clock.h"
#include "base/memory.h"
#include "support/frames.h"

enum { BATCH = 64, FRAME_ROOM = 128 };

static void set_source(uint8_t *frame, uint32_t source)
{
    struct iphdr ip;
    uint16_t words[sizeof ip / 2];
    uint32_t sum = 0;

    memcpy(&ip, frame + ETH_HLEN, sizeof ip);
    ip.saddr = htonl(source);
    ip.check = 0;
    memcpy(words, &ip, sizeof ip);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        sum += words[i];
    ip.check = (uint16_t) ~(sum % 0xffff);
    memcpy(frame + ETH_HLEN, &ip, sizeof ip);
}

int main(int argc, char **argv)
{
    static struct frame frame;
    static uint8_t frames[BATCH][FRAME_ROOM];
    struct mmsghdr messages[BATCH];
    struct iovec pieces[BATCH];

    if (argc != 5)
        return 2;

    struct sockaddr_ll wire = {.sll_family = AF_PACKET,
                               .sll_ifindex = (int)if_nametoindex(argv[1])};
    uint32_t packets = strtoul(argv[2], NULL, 10), source = strtoul(argv[3], NULL, 10);
    uint32_t step = strtoul(argv[4], NULL, 10);
    AUTO_CLOSE int fd = socket(AF_PACKET, SOCK_RAW, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&wire, sizeof wire))
        return 1;
    frame_build(&(struct shape){.payload = 32}, &frame);
    for (int i = 0; i < BATCH; i++) {
        pieces[i] = (struct iovec){memcpy(frames[i], frame.bytes, frame.length), frame.length};
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &pieces[i], .msg_iovlen = 1}};
    }

    nanos start = clock_monotonic();
    for (uint32_t sent = 0; sent < packets; sent += BATCH) {
        for (int i = 0; i < BATCH; i++, source += step)
            set_source(frames[i], source);
        /* A frame that the other end drops can come back as an error. */
        for (int done = 0, now; done<BATCH; done += now> 0 ? now : 1)
            now = sendmmsg(fd, messages + done, BATCH - done, 0);
    }
    printf("%.1f\n", (double)(clock_monotonic() - start) / packets);
    return 0;
}
