/* A sample as the detector sees it, and sets of them. */
#pragma once

#include <stdint.h>

#include "base/clock.h"
#include "base/memory.h"
#include "state.h"

/* Each kind is a range of services, and has its own usual traffic. */
enum traffic_kind {
    KIND_TCP,
    KIND_SYN,
    KIND_UDP,
    KIND_ICMP,
    KIND_ICMPV6,
    KIND_OTHER,
    KIND_FRAGMENT,
    KIND_MALFORMED,
    KINDS
};

struct service_range {
    uint32_t first, last;
};

enum traffic_kind kind_of(uint32_t service);
struct service_range services_of(enum traffic_kind kind);

static inline bool range_has(struct service_range range, uint32_t service)
{
    return service >= range.first && service <= range.last;
}

/* Only a suspect can be part of an attack. */
enum role { ROLE_SUSPECT, ROLE_CONNECTED, ROLE_TRANSFER };

struct observation {
    struct header_values values;
    uint32_t sequence, acknowledgement;
    uint32_t headers_end; /* in the frame: behind the leading bytes of the payload */
    bool is_familiar;     /* its source was seen in calm times */
    unsigned age;         /* in slices of time; 0 in the latest */
    bool is_attack;
    /* What `flows_examine` finds. A flow is TCP's, and otherwise all that a source sends. */
    enum role role;
    bool is_stranger;        /* its flow began with a source that was not familiar */
    bool is_alone;           /* no other sample is of its flow */
    uint32_t partner_weight; /* of the other one, if there is just one */
    struct sample sample;
};

/* Reads the same values as the filter does in bpf/attack.h. */
void observation_read(const struct sample *sample, struct observation *observation);

/* It has come over a limit on its own source, or a list or rule drops it. */
static inline bool is_refused(const struct observation *observation)
{
    unsigned reason = observation->sample.reason;

    return reason == REASON_PER_SOURCE || reason == REASON_BLOCK || reason == REASON_ACTION;
}

/* Oldest first. It owns the array, and not the observations. */
struct observations {
    struct observation **items;
    size_t count;
};

void observations_clear(struct observations *set);
#define AUTO_OBSERVATIONS CLEANUP(observations_clear) struct observations

/* Moves those that fit to a new set. */
struct observations observations_take(struct observations *set,
                                      const struct fingerprint *fingerprint);

/* What every packet of these services fits. */
struct fingerprint fingerprint_of_services(struct service_range services);
