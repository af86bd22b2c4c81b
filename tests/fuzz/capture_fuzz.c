/* A pcap or pcapng file, up to the frames that replay would hand to the kernel. */
#include <linux/if_ether.h>

#include "fuzz/rig.h"
#include "replay/capture.h"
#include "replay/file_clock.h"

void fuzz(struct text input)
{
    CLEANUP(input_close_cleanup) struct input *file = NULL;
    CLEANUP(capture_close_cleanup) struct capture *capture = NULL;
    AUTO_FREE char *path = rig_path("capture");
    struct file_clock clock = {0};
    struct captured packet;
    struct error ignored;

    rig_write("capture", input);
    MUST_SUCCEED(input_open(path, &file, &err));
    if (capture_detect(file, &ignored) <= 0 ||
        !SUCCEEDS(capture_open(file, LEAST_MTU, &capture, &err)))
        return;
    while (capture_next(capture, &packet, &ignored) > 0) {
        REQUIRE(packet.length >= ETH_HLEN && packet.length <= ETH_HLEN + 65535);
        SUCCEEDS(file_clock_advance(&clock, packet.time, SECOND, &err));
    }
}
