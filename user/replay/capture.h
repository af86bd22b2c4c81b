/* Reads pcap and pcapng files, and gives each packet as the XDP program would have seen it. */
#pragma once

#include "base/clock.h"
#include "base/input.h"

struct capture;

struct captured {
    nanos time;
    const uint8_t *frame; /* valid until the next; what the capture cut off is zeros */
    size_t length;
};

/* Of the file's records so far. */
struct capture_counts {
    uint64_t records;
    uint64_t outgoing, copies; /* left out; known only of `tcpdump -i any` */
    uint64_t merged, segments; /* records that were split, and into how many */
};

enum { USUAL_MTU = 1500, LEAST_MTU = 576, LARGEST_MTU = 65535 };

/* Whether the input starts as a capture does. */
int capture_detect(struct input *input, struct error *err);

/* `mtu` is that of the link on which it was taken. */
int capture_open(struct input *input, size_t mtu, struct capture **capture, struct error *err);
void capture_close(struct capture *capture);
DEFINE_CLEANUP(struct capture *, capture_close)

/* Whether its frames have no Ethernet header. */
bool capture_is_raw(const struct capture *capture);

const struct capture_counts *capture_counts(const struct capture *capture);

/* Returns 1, or 0 at the end. Fails with -ENODATA if the file ends within a record. */
int capture_next(struct capture *capture, struct captured *packet, struct error *err);
