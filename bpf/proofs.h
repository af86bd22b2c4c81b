/* How a client shows that its address is its own.
 *
 * A TCP challenge is a SYN-ACK with a wrong acknowledgement number, which ends in a cookie. The
 * client's RST carries the number back, and its repeated SYN then finds the proof here. A forger
 * has two ways to such a proof, and where either is seen on a network, one answer is weak evidence:
 *
 * - Guessing, since a NAT lets through only numbers near the right one, and so a cookie has 16
 * bits. Strong evidence is then two right answers in a row.
 * - The real owner's kernel, if no firewall guards it, resets a challenge to a closed port in the
 *   same way. But it also resets the right acknowledgement number, which a connecting client does
 *   not. Strong evidence is then silence after a probe: a bare ACK with that number.
 *
 * A DNS challenge sends the client to TCP, where a connection that the server has accepted is the
 * proof. Either proof also vouches for the address under every other rule.
 *
 * Proofs wait in a direct-mapped cache. One that is overwritten costs another challenge. */
#pragma once

#include "clocks.h"
#include "context.h"
#include "siphash.h"
#include "sockets.h"

/* A cookie holds in its epoch of two seconds and in the next; an address's proof for up to 73
 * minutes. */
enum { COOKIE_EPOCH_SHIFT = 31, ADDRESS_EPOCH_SHIFT = 42, COOKIES = 1 << 16 };

enum proof_stage {
    STAGE_NONE,
    STAGE_ANSWERED,
    STAGE_ANSWERED_TWICE,
    STAGE_PROBED,
    STAGE_PASSED,   /* the server's own SYN-ACK serves as a probe */
    STAGE_DISOWNED, /* a probe was reset */
    STAGE_ADDRESS,  /* the cell is an address's, not a connection's */
};

union proof {
    __u64 word;
    struct {
        __u64 number : 32; /* the acknowledgement number that was last sent */
        __u64 stage : 3;
        __u64 stamp : 14; /* when the stage began, in quarters of a millisecond */
        __u64 fingerprint : 15;
    };
};
enum { STAMP_SHIFT = 18, STAMPS = 1 << 14 };

/* A SYN at the very heels of the answer is a copy, and no client's reaction. A probe's reset has
 * half a second to come. */
enum { LEAST_REACTION = 2, PROBE_WAIT = 2000 };

/* Ordinary resets look like wrong answers too. Up to 64 a second from a network are taken for such,
 * which lets one guess through in eight minutes. */
#define WRONG_ANSWER_STEP (1000000000ULL / 64)
#define WRONG_ANSWER_BURST (256 * WRONG_ANSWER_STEP)
#define DISOWNED_FOR (60 * 1000000000ULL)

/* Of the source's /24 or /48. */
INLINE struct network_state *network_of(const struct packet *packet)
{
    __u64 network = packet->source.high >> (packet->family == FAMILY_IPV4 ? 64 - 24 : 64 - 48);

    return &ELEMENT(state.networks, hash_word(network << 1 | packet->family) >> 40);
}

INLINE bool is_guessed(const struct packet *packet, __u64 now)
{
    return READ_ONCE(network_of(packet)->wrong_answers) > now + WRONG_ANSWER_BURST;
}

INLINE bool is_disowned(const struct packet *packet, __u64 now)
{
    return READ_ONCE(network_of(packet)->disowned_until) > now;
}

/* ---- The cache ---- */

INLINE __u64 connection_hash(const struct packet *packet)
{
    return hash_word(hash_word(packet->source.high ^ packet->transport.ports) ^ packet->source.low);
}

INLINE __u64 address_hash(const struct packet *packet, __u64 now)
{
    return hash_word(hash_word(packet->source.high) ^ (now >> ADDRESS_EPOCH_SHIFT << 1) ^
                     packet->family);
}

/* Zeros unless the cell is for this hash, and for a number within COOKIES or so of this one. */
INLINE union proof proof_near(__u64 hash, __u32 number)
{
    union proof proof = {READ_ONCE(ELEMENT(state.proofs, hash >> 34))};

    return unlikely(proof.fingerprint == (union proof){hash}.fingerprint) &&
                   (__u32)(number - proof.number + COOKIES) <= 2 * COOKIES
               ? proof
               : (union proof){0};
}

INLINE __u32 stamp_now(void)
{
    return (precise_clock() >> STAMP_SHIFT) % STAMPS;
}

INLINE void set_proof(__u64 hash, __u32 number, enum proof_stage stage)
{
    union proof proof = {hash};

    proof.number = number;
    proof.stage = stage;
    proof.stamp = stamp_now();
    WRITE_ONCE(ELEMENT(state.proofs, hash >> 34), proof.word);
}

/* An address has no number, so more of its hash stands in. */
INLINE bool is_address_proven(const struct packet *packet, __u64 now)
{
    __u64 hash = address_hash(packet, now);

    return proof_near(hash, hash).stage == STAGE_ADDRESS;
}

INLINE void prove_address(const struct packet *packet, __u64 now)
{
    __u64 hash = address_hash(packet, now);

    set_proof(hash, hash, STAGE_ADDRESS);
}

/* ---- SYNs ---- */

INLINE __u32 sequence_of(const struct packet *segment)
{
    return bpf_ntohl(segment->transport.sequence);
}

INLINE union proof proof_of(const struct packet *segment)
{
    return proof_near(connection_hash(segment), sequence_of(segment));
}

INLINE bool needs_second_answer(const struct packet *syn, union proof proof, __u64 now)
{
    return proof.stage == STAGE_ANSWERED && is_guessed(syn, now);
}

SUBPROGRAM int weigh_proof(const struct packet *syn, __u64 word, __u64 now)
{
    union proof proof = {word};
    __u32 waited = (stamp_now() - proof.stamp) % STAMPS;

    if (!syn || proof.stage > STAGE_PROBED || waited < LEAST_REACTION)
        return EVIDENCE_NONE;
    if (proof.stage == STAGE_PROBED)
        return waited < PROBE_WAIT ? EVIDENCE_WEAK : EVIDENCE_STRONG;
    return needs_second_answer(syn, proof, now) || is_disowned(syn, now) ? EVIDENCE_WEAK
                                                                         : EVIDENCE_STRONG;
}

INLINE enum evidence evidence_of(const struct packet *syn, __u64 now)
{
    union proof proof = proof_of(syn);

    return likely(!proof.stage) ? EVIDENCE_NONE : weigh_proof(syn, proof.word, now);
}

/* A proof, or having come back, is good for one connection. */
SUBPROGRAM int use_evidence(const struct context *context)
{
    if (!context)
        return 0;
    set_proof(connection_hash(&context->packet), sequence_of(&context->packet) + 1, STAGE_PASSED);
    if (context->evidence >= EVIDENCE_WEAK)
        prove_address(&context->packet, context->now);
    return 0;
}

INLINE bool has_passed_before(const struct packet *syn)
{
    return proof_of(syn).stage >= STAGE_PASSED;
}

/* The last bit tells the epoch. */
INLINE __u16 cookie_of(const struct packet *segment, __u64 epoch, union proof so_far)
{
    __u64 rest = (epoch << 2 | (so_far.stage == STAGE_ANSWERED) << 1 | segment->family) << 32;
    __u64 hash = siphash(config.cookie_key, segment->source.high, segment->source.low,
                         rest | segment->transport.ports);

    return hash << 1 | (epoch & 1);
}

/* The number that ends in the cookie, among those just below the SYN's own. */
INLINE __u32 challenge_number(const struct packet *syn, union proof so_far, __u64 now)
{
    __u32 below = sequence_of(syn) - 1;

    return below - (__u16)(below - cookie_of(syn, now >> COOKIE_EPOCH_SHIFT, so_far));
}

/* ---- Answers ---- */

SUBPROGRAM int check_reset(const struct packet *reset, __u64 now)
{
    if (!reset)
        return 0;

    __u64 hash = connection_hash(reset), epoch = now >> COOKIE_EPOCH_SHIFT;
    __u32 number = sequence_of(reset);
    union proof proof = proof_near(hash, number);
    struct network_state *network = network_of(reset);

    if (proof.stage == STAGE_DISOWNED)
        return 0;
    if (proof.stage >= STAGE_PROBED && proof.number == number) {
        set_proof(hash, number, STAGE_DISOWNED);
        WRITE_ONCE(network->disowned_until, now + DISOWNED_FOR);
    } else if ((__u16)number == cookie_of(reset, epoch - ((epoch ^ number) & 1), proof)) {
        set_proof(hash, number, STAGE_ANSWERED + (proof.stage == STAGE_ANSWERED));
    } else {
        /* Or a guesser could go on until it had been right twice. */
        if (proof.stage == STAGE_ANSWERED && proof.number != number)
            set_proof(hash, number, STAGE_NONE);
        if (debt_at(READ_ONCE(network->wrong_answers), now) < 2 * WRONG_ANSWER_BURST)
            spend(&network->wrong_answers, WRONG_ANSWER_STEP, ~0ULL, now);
    }
    return 0;
}

SUBPROGRAM int check_connection(frame_t *frame, const struct packet *segment, __u64 now)
{
    if (segment && !is_address_proven(segment, now) &&
        match_socket(frame, segment) == SOCKET_CONNECTED)
        prove_address(segment, now);
    return 0;
}

INLINE bool is_answer_due(enum challenge_kind kind, __u64 now)
{
    return now < READ_ONCE(state.last_challenge[kind]) + (2ULL << COOKIE_EPOCH_SHIFT);
}

/* The packet then goes on to its rule like any other. */
INLINE void look_for_proof(frame_t *frame, const struct packet *segment)
{
    if (USES(challenges[CHALLENGE_TCP]) && unlikely(segment->tcp_flags == TCP_RST)) {
        __u64 now = tick_clock();

        if (is_answer_due(CHALLENGE_TCP, now))
            check_reset(segment, now);
    } else if (USES(challenges[CHALLENGE_DNS]) &&
               unlikely(segment->service == SERVICE_TCP + DNS_PORT)) {
        __u64 now = tick_clock();

        if (is_answer_due(CHALLENGE_DNS, now))
            check_connection(frame, segment, now);
    }
}
