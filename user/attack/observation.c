#include "attack/observation.h"

#include <netinet/tcp.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"

static const uint32_t kind_starts[KINDS + 1] = {SERVICE_TCP,      SERVICE_TCP_SYN, SERVICE_UDP,
                                                SERVICE_ICMP,     SERVICE_ICMPV6,  SERVICE_OTHER,
                                                SERVICE_FRAGMENT, SERVICES,        SERVICES + 1};

enum traffic_kind kind_of(uint32_t service)
{
    enum traffic_kind kind = KIND_MALFORMED;

    while (service < kind_starts[kind])
        kind--;
    return kind;
}

struct service_range services_of(enum traffic_kind kind)
{
    return (struct service_range){kind_starts[kind], kind_starts[kind + 1] - 1};
}

/* Bytes that the sample does not have are zeros. */
static uint32_t number_at(const struct sample *sample, size_t at, size_t size)
{
    uint32_t number = 0;

    for (size_t end = at + size; at < end; at++)
        number = number << 8 | (at < MIN(sample->captured, SAMPLE_BYTES) ? sample->frame[at] : 0);
    return number;
}

/* Returns the header's length. */
static size_t read_tcp(const struct sample *sample, struct observation *observation)
{
    enum { DATA_OFFSET_AT = 12 };
    size_t at = sample->transport_at;
    uint16_t *numbers = observation->values.numbers;

    observation->sequence = number_at(sample, at + offsetof(struct tcphdr, th_seq), 4);
    observation->acknowledgement = number_at(sample, at + offsetof(struct tcphdr, th_ack), 4);
    numbers[FIELD_TCP_FLAGS] = number_at(sample, at + offsetof(struct tcphdr, th_flags), 1);
    numbers[FIELD_WINDOW] = number_at(sample, at + offsetof(struct tcphdr, th_win), 2);
    return (size_t)(number_at(sample, at + DATA_OFFSET_AT, 1) >> 4) * 4;
}

void observation_read(const struct sample *sample, struct observation *observation)
{
    enum { IPV4_TTL_AT = 8, IPV6_HOP_LIMIT_AT = 7, UDP_OR_ICMP_HEADER = 8 };
    struct header_values *values = &observation->values;
    enum traffic_kind kind = kind_of(sample->service);
    size_t start = sample->transport_at;

    *observation = (struct observation){.sample = *sample, .headers_end = SAMPLE_BYTES};
    values->service = MIN(sample->service, SERVICES);
    if (kind == KIND_MALFORMED)
        return;
    values->numbers[FIELD_TTL] =
        number_at(sample, sample->ip_at + (sample->is_ipv6 ? IPV6_HOP_LIMIT_AT : IPV4_TTL_AT), 1);
    observation->headers_end = start;
    if (kind == KIND_FRAGMENT)
        return;
    values->numbers[FIELD_LENGTH] = sample->ip_length;
    if (kind <= KIND_UDP)
        values->numbers[FIELD_SOURCE_PORT] = number_at(sample, start, 2);
    if (kind != KIND_OTHER)
        start += kind <= KIND_SYN ? read_tcp(sample, observation) : UDP_OR_ICMP_HEADER;

    size_t end = MIN(sample->ip_at + sample->ip_length, MIN(sample->captured, SAMPLE_BYTES));
    if (start < end) {
        values->payload_length = MIN(end - start, LEADING_BYTES);
        memcpy(values->payload.bytes, sample->frame + start, values->payload_length);
    }
    observation->headers_end = start + values->payload_length;
}

void observations_clear(struct observations *set)
{
    free(set->items);
}

struct observations observations_take(struct observations *set,
                                      const struct fingerprint *fingerprint)
{
    struct observations taken = {0};
    size_t left = 0;

    for (size_t i = 0; i < set->count; i++) {
        if (fits_fingerprint(fingerprint, &set->items[i]->values))
            *APPEND(taken.items, taken.count) = set->items[i];
        else
            set->items[left++] = set->items[i];
    }
    set->count = left;
    return taken;
}

struct fingerprint fingerprint_of_services(struct service_range services)
{
    struct fingerprint fingerprint = {.first_service = services.first,
                                      .last_service = services.last};

    memset(fingerprint.most, 0xff, sizeof fingerprint.most);
    return fingerprint;
}
