#include "packet/samples.h"

#include <netinet/in.h>

#include "packet/wire.h"

/* Of the passed packets, and as many of the dropped. */
enum { SAMPLES_IN_A_DRAIN = 250 };
/* A ring that the program fills as fast as it is read must not hold the reader. */
enum { MOST_IN_A_DRAIN = SAMPLE_RING_BYTES / sizeof(struct sample) };

struct sampler {
    struct ring_buffer *ring;
    struct filter_state *state;
    sample_handler *handler; /* NULL while it is throwing away */
    void *context;
    uint64_t packets[2]; /* passed and dropped, that this drain's samples stand for */
    size_t taken;
};

struct seen_packet seen_packet_of(const struct sample *sample)
{
    static const struct {
        enum service first;
        int protocol; /* -1: the service's number is the protocol */
    } ranges[] = {{SERVICE_FRAGMENT, -1},           {SERVICE_OTHER, -1},
                  {SERVICE_ICMPV6, IPPROTO_ICMPV6}, {SERVICE_ICMP, IPPROTO_ICMP},
                  {SERVICE_UDP, IPPROTO_UDP},       {SERVICE_TCP_SYN, IPPROTO_TCP},
                  {SERVICE_TCP, IPPROTO_TCP}};
    size_t i = 0;

    while (sample->service < ranges[i].first)
        i++;

    unsigned number = sample->service - ranges[i].first;
    return (struct seen_packet){
        .is_ip = sample->service < SERVICES,
        .source = address_of_wire(sample->family, sample->source),
        .protocol = ranges[i].protocol < 0 ? number : (unsigned)ranges[i].protocol,
        .port = sample->service < SERVICE_ICMP ? (int)number : -1,
        .bytes = sample->bytes,
        .weight = sample->weight,
        .slot = sample->slot,
        .reason = sample->reason,
        .dropped = sample->verdict != VERDICT_PASS,
        .sample = sample,
    };
}

static int on_sample(void *argument, void *data, size_t size)
{
    struct sampler *sampler = argument;
    struct seen_packet packet = seen_packet_of(data);

    if (sampler->handler) {
        sampler->packets[packet.reason != REASON_PASSED] += packet.weight;
        sampler->handler(sampler->context, &packet);
    }
    return ++sampler->taken < MOST_IN_A_DRAIN ? 0 : -EAGAIN;
}

/* A stream that gave no sample has ebbed, and is sampled sixteen times as often until it does. */
static void steer(struct sampler *sampler)
{
    for (size_t dropped = 0; dropped < COUNT_OF(sampler->packets); dropped++) {
        uint64_t packets = EXCHANGE(sampler->packets[dropped], 0);
        uint32_t mask = READ_ONCE(sampler->state->sample_masks[dropped]) / 16;

        while (packets / (mask + 1) > SAMPLES_IN_A_DRAIN && mask < RAREST_SAMPLING)
            mask = mask * 2 + 1;
        WRITE_ONCE(sampler->state->sample_masks[dropped], mask);
    }
}

void sampler_drain(struct sampler *sampler)
{
    sampler->taken = 0;
    ring_buffer__consume(sampler->ring);
    steer(sampler);
}

int sampler_new(const struct filter_maps *maps, sample_handler *handler, void *context,
                struct sampler **out, struct error *err)
{
    AUTO_FREE struct sampler *sampler = xcalloc(1, sizeof *sampler);

    sampler->ring = ring_buffer__new(maps->all[MAP_SAMPLES].fd, on_sample, sampler, NULL);
    if (!sampler->ring)
        return fail_errno(err, "cannot read the packet samples");
    sampler->state = maps_state(maps);
    ring_buffer__consume(sampler->ring);
    memset(sampler->state->sample_masks, 0, sizeof sampler->state->sample_masks);
    sampler->handler = handler;
    sampler->context = context;
    *out = TAKE(sampler);
    return 0;
}

void sampler_free(struct sampler *sampler)
{
    ring_buffer__free(sampler->ring);
    free(sampler);
}
