/* Later fragments carry no port. A first fragment that passes leaves a note, by which the rest of
 * its datagram follows it through the same rule. A fragment with no note, because it overtook the
 * first or has none, draws on an allowance of its own.
 *
 * A sender can replace its note with one for another port, by a second first fragment that the
 * kernel then ignores. So a note never decides who pays for a port's bytes: a UDP datagram pays in
 * full with its first fragment, and TCP, which seldom fragments, gets no notes. */
#pragma once

#include "bucket.h"
#include "classify.h"

/* A note is a fingerprint, a bit for "paid", the rule's number, and the bytes that may follow. */
enum {
    NOTE_BUDGET_BITS = 17,
    NOTE_RULE_BITS = 9,
    NOTE_PAID = 1 << (NOTE_BUDGET_BITS + NOTE_RULE_BITS),
    NOTE_BITS = NOTE_BUDGET_BITS + NOTE_RULE_BITS + 1,
};

/* A fragment uses up at least the smallest MTU that IPv4 hosts must take, so a note admits no more
 * fragments than an honest datagram has. */
enum { LEAST_FRAGMENT = 576, LARGEST_DATAGRAM = 65535 };

INLINE __u64 datagram_hash(const struct packet *packet, const struct details *details)
{
    __u64 hash = mix(packet->source.high ^ config.nonce, config.mixers);

    hash = mix(hash ^ packet->source.low, config.mixers);
    hash = mix(hash ^ details->destination.high ^ details->destination.low, config.mixers);
    return mix(hash ^ details->datagram, config.mixers);
}

/* From bits that the fingerprint leaves out. */
INLINE __u64 note_place(__u64 hash)
{
    return (hash & ((1 << NOTE_BITS) - 1)) * DATAGRAM_NOTES >> NOTE_BITS;
}

INLINE __u64 note_budget(__u64 note)
{
    return note & ((1 << NOTE_BUDGET_BITS) - 1);
}

INLINE __u32 note_rule(__u64 note)
{
    return note >> NOTE_BUDGET_BITS & ((1 << NOTE_RULE_BITS) - 1);
}

/* For a first fragment; 0 if it gets none. An eighth more is for the later fragments' headers. */
INLINE __u64 draft_note(const struct packet *packet, const struct details *details, __u64 hash,
                        __u64 rule)
{
    bool udp = packet->service >= SERVICE_UDP && packet->service < SERVICE_ICMP;
    __u64 rest = udp ? details->udp_to_come : LARGEST_DATAGRAM;

    if (packet->service < SERVICE_UDP)
        return 0;
    return (hash & -(1 << NOTE_BITS)) | (udp ? NOTE_PAID : 0) | rule << NOTE_BUDGET_BITS |
           (rest + rest / 8);
}

/* The note that admits a later fragment, or 0. A core that loses the race for it uses the source's
 * allowance instead, so a note never admits more than it says. */
INLINE __u64 follow_note(__u64 hash, __u64 bytes)
{
    __u64 *place = &state.datagrams[opaque(note_place(hash)) % DATAGRAM_NOTES],
          note = READ_ONCE(*place);
    __u64 used = bytes < LEAST_FRAGMENT ? LEAST_FRAGMENT : bytes;

    used = used < note_budget(note) ? used : note_budget(note);
    if ((note ^ hash) >> NOTE_BITS || !used ||
        __sync_val_compare_and_swap(place, note, note - used) != note)
        return 0;
    return note;
}

/* `number` is the first rule that the fragment could belong to. The kernel ignores the protocol
 * that a later IPv6 fragment names, so naming one that no rule has must gain nothing. */
INLINE __u32 rule_of_stray(const struct packet *packet, __u32 number)
{
    const struct filter_rule *rule = rule_numbered(number);

    if (rule ? rule->takes_fragments : packet->family == FAMILY_IPV4)
        return number;
    return RULE_FRAGMENTS;
}

/* What a fragment means for its datagram; all zero for a whole packet. */
struct datagram {
    __u64 note; /* to leave if the packet passes; or 0 */
    __u32 note_place;
    __u32 more_bytes; /* that a first fragment pays for */
    bool follows;     /* a note admits it */
    bool paid;        /* and the first fragment has paid for it */
};

/* Returns the number of the fragment's rule, given the one that it matches by itself. */
INLINE __u32 examine_fragment(const struct packet *packet, const struct details *details,
                              __u64 bytes, __u32 number, struct datagram *datagram)
{
    __u64 hash = datagram_hash(packet, details);

    if (packet->piece == PIECE_FIRST) {
        datagram->note = draft_note(packet, details, hash, number);
        datagram->note_place = note_place(hash);
        datagram->more_bytes = details->udp_to_come;
        return number;
    }

    __u64 note = follow_note(hash, bytes);
    datagram->follows = note;
    datagram->paid = note & NOTE_PAID;
    return note ? note_rule(note) : rule_of_stray(packet, number);
}

INLINE void leave_note(const struct datagram *datagram, __u32 action)
{
    if (unlikely(datagram->note) && action == XDP_PASS)
        WRITE_ONCE(state.datagrams[opaque(datagram->note_place) % DATAGRAM_NOTES], datagram->note);
}
