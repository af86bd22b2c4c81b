/* The packets that the program samples. The table holds only hashes, so this is where addresses
 * come from. A filter's samples have one reader at a time. */
#pragma once

#include "packet/maps.h"

/* How often to drain. Sampling is steered to at most 2,500 passed and 2,500 dropped packets a
 * second; below that, every packet is a sample. */
#define SAMPLE_INTERVAL (100 * MILLISECOND)

struct seen_packet {
    bool is_ip; /* else `source`, `protocol` and `port` mean nothing */
    ip_address source;
    unsigned protocol;
    int port; /* the destination's; -1 if there is none */
    unsigned bytes;
    unsigned weight; /* the packets that it stands for */
    unsigned slot;
    enum packet_reason reason;
    bool dropped; /* false in a dry run, whatever the reason */
    /* With the frame's first bytes. It lasts only for a handler's call. */
    const struct sample *sample;
};

struct seen_packet seen_packet_of(const struct sample *sample);

typedef void sample_handler(void *context, const struct seen_packet *packet);

struct sampler;

/* It throws away what has piled up unread, and must not outlive `maps`. */
int sampler_new(const struct filter_maps *maps, sample_handler *handler, void *context,
                struct sampler **sampler, struct error *err);
void sampler_drain(struct sampler *sampler);
void sampler_free(struct sampler *sampler);
