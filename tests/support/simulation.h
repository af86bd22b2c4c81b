/* Streams of made-up packets, sampled as the filter would and fed to an attack detector. */
#pragma once

#include "attack/detector.h"
#include "support/frames.h"

/* One packet, which a stream's function fills in from `number` and `time`. */
struct made_packet {
    uint64_t number;
    nanos time; /* since the stream began */
    struct shape shape;
    uint8_t payload[2048];
    enum socket_match socket; /* starts as SOCKET_LISTENING */
    enum packet_reason reason;
    bool is_malformed;
};

struct stream {
    void (*make)(struct made_packet *packet);
    double rate;
    /* Set by the simulation. */
    uint64_t next;
    nanos elapsed;
    unsigned samples, fitting; /* of the last run; those that fit the fingerprints in force */
};

struct simulation {
    struct detector *detector;
    nanos now;
    nanos started_at, ended_at; /* of the last attack; else 0 */
    unsigned attacks;
    struct attack attack; /* as last seen */
    struct fingerprint fingerprints[MOST_FINGERPRINTS];
    size_t fingerprint_count;
};

struct simulation *simulation_new(unsigned seed);
void simulation_free(struct simulation *simulation);
DEFINE_CLEANUP(struct simulation *, simulation_free)

/* Both lists end at a stream with no function, and either may be NULL. */
void simulate(struct simulation *simulation, nanos length, struct stream *usual,
              struct stream *more);

/* Always the same for one number and salt in a simulation. */
uint32_t drawn(uint64_t number, unsigned salt, uint32_t range);
