/* Reads pcap and pcapng files, and gives each packet as the XDP program would have seen it. */
#pragma once

#include "base/clock.h"
#include "base/input.h"

struct capture;

struct captured {
    nanos time;
    const uint8_t *frame; /* valid until the next; what the capture cut off is zeros */
    size_t length;
    bool outgoing; /* known only of `tcpdump -i any` */
};

/* Whether the input starts as a capture does. */
int capture_detect(struct input *input, struct error *err);

int capture_open(struct input *input, struct capture **capture, struct error *err);
void capture_close(struct capture *capture);
DEFINE_CLEANUP(struct capture *, capture_close)

/* Whether its frames have no Ethernet header. */
bool capture_is_raw(const struct capture *capture);

/* Returns 1, or 0 at the end. */
int capture_next(struct capture *capture, struct captured *packet, struct error *err);
