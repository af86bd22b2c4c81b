#include "support/simulation.h"

#include <linux/if_ether.h>
#include <math.h>
#include <sys/param.h>

#include "base/hash.h"
#include "packet/samples.h"

enum { SAMPLES_A_SECOND = 2500, LEAST_RATE = 1000 };

static uint64_t secret;

uint32_t drawn(uint64_t number, unsigned salt, uint32_t range)
{
    return (uint32_t)(hash_join(hash_join(secret, salt), number) % range);
}

struct simulation *simulation_new(unsigned seed)
{
    struct simulation *simulation = xcalloc(1, sizeof *simulation);

    srand48(secret = seed);
    simulation->now = DAY;
    simulation->detector = detector_new(seed, simulation->now);
    return simulation;
}

void simulation_free(struct simulation *simulation)
{
    detector_free(simulation->detector);
    free(simulation);
}

static uint32_t service_of(const struct shape *shape)
{
    unsigned protocol = shape->protocol ?: IPPROTO_UDP;

    if (shape->fragment_offset)
        return SERVICE_FRAGMENT + protocol;
    if (protocol == IPPROTO_UDP)
        return SERVICE_UDP + shape->port;
    if (protocol == IPPROTO_TCP)
        return shape->port + ((shape->tcp_flags & (TCP_SYN | TCP_ACK)) == TCP_SYN ? SERVICE_TCP_SYN
                                                                                  : SERVICE_TCP);
    if (protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6)
        return (protocol == IPPROTO_ICMP ? SERVICE_ICMP : SERVICE_ICMPV6) + shape->icmp_type;
    return SERVICE_OTHER + protocol;
}

static struct sample sample_of(struct made_packet *packet)
{
    static struct frame frame;
    struct shape *shape = &packet->shape;
    bool is_ipv6 = strchr(shape->from, ':');

    shape->content = packet->payload;
    frame_build(shape, &frame);

    struct sample sample = {.source = {hash_stable(text_of(shape->from)), shape->offset},
                            .service = packet->is_malformed ? SERVICES : service_of(shape),
                            .bytes = (uint32_t)frame.length,
                            .slot = packet->is_malformed ? SLOT_MALFORMED : SLOT_UNMATCHED,
                            .reason = packet->reason,
                            .verdict =
                                packet->reason == REASON_PASSED ? VERDICT_PASS : VERDICT_DROP,
                            .ip_length = (uint16_t)(frame.length - ETH_HLEN),
                            .ip_at = ETH_HLEN,
                            .transport_at = ETH_HLEN + (is_ipv6 ? 40 : 20),
                            .is_ipv6 = is_ipv6,
                            .is_fragment = shape->fragment_offset || shape->more_fragments,
                            .captured = (uint8_t)MIN(frame.length, SAMPLE_BYTES)};
    sample.socket = sample.service < SERVICE_ICMP ? packet->socket : SOCKET_NONE;
    memcpy(sample.frame, frame.bytes, sample.captured);
    return sample;
}

static bool fits_any(const struct simulation *simulation, const struct sample *sample)
{
    struct observation observation;

    observation_read(sample, &observation);
    for (size_t i = 0; i < simulation->fingerprint_count; i++)
        if (fits_fingerprint(&simulation->fingerprints[i], &observation.values))
            return true;
    return false;
}

/* One tick's packets, of which each is a sample with a chance of one in `weight`. */
static void send_stream(struct simulation *simulation, struct stream *stream, uint32_t weight)
{
    double end = stream->rate * seconds_of(stream->elapsed + SAMPLE_INTERVAL);

    while ((double)stream->next < end) {
        struct made_packet packet = {.number = stream->next,
                                     .time = (nanos)((double)stream->next / stream->rate * SECOND),
                                     .socket = SOCKET_LISTENING,
                                     .reason = REASON_PASSED};

        stream->next += 1 + (weight > 1 ? (uint64_t)(log1p(-drand48()) / log1p(-1.0 / weight)) : 0);
        stream->make(&packet);
        if (!packet.shape.from)
            continue;

        struct sample sample = sample_of(&packet);
        sample.weight = weight;
        sample.time = (uint64_t)(simulation->now + packet.time - stream->elapsed);
        stream->samples++;
        stream->fitting += fits_any(simulation, &sample);
        detector_add(simulation->detector, &sample);
    }
    stream->elapsed += SAMPLE_INTERVAL;
}

static void tick(struct simulation *simulation)
{
    enum attack_event event =
        detector_tick(simulation->detector, LEAST_RATE, simulation->now += SAMPLE_INTERVAL);

    if (event == ATTACK_STARTED) {
        simulation->attacks++;
        simulation->started_at = simulation->now;
    }
    if (event == ATTACK_ENDED)
        simulation->ended_at = simulation->now;
    if (detector_attack(simulation->detector))
        simulation->attack = *detector_attack(simulation->detector);
    simulation->fingerprint_count =
        detector_fingerprints(simulation->detector, simulation->fingerprints);
}

void simulate(struct simulation *simulation, nanos length, struct stream *usual,
              struct stream *more)
{
    struct stream *const lists[] = {usual, more};
    uint32_t weight = 1;
    double rate = 0;

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (struct stream *stream = lists[i]; stream && stream->make; stream++) {
            stream->samples = stream->fitting = 0;
            rate += stream->rate;
        }
    }
    while (rate / weight > SAMPLES_A_SECOND)
        weight *= 2;
    for (nanos end = simulation->now + length; simulation->now < end; tick(simulation))
        for (size_t i = 0; i < COUNT_OF(lists); i++)
            for (struct stream *stream = lists[i]; stream && stream->make; stream++)
                send_stream(simulation, stream, weight);
}
