/* Later fragments carry no port. A first fragment that passes leaves a note, by which the rest of
 * its datagram follows it through the same rule. A fragment with no note, because it overtook the
 * first or has none, draws on an allowance of its own. */
#pragma once

#include "classify.h"

/* A note is a fingerprint, then the rule's number, then how many more fragments it admits. */
enum {
    NOTE_COUNT_BITS = 8,
    NOTE_RULE_BITS = 9,
    NOTE_BITS = NOTE_COUNT_BITS + NOTE_RULE_BITS
};

/* The largest datagram over the smallest MTU that IPv4 hosts must take, 576, has 119 fragments. */
enum {
    FRAGMENTS_IN_A_DATAGRAM = 128
};

enum {
    NO_NOTE = RULE_NUMBERS
};

INLINE __u64 datagram_hash(const struct packet *packet, const struct details *details)
{
    __u64 hash = mix(packet->source.high ^ config.nonce, config.mixers);

    hash = mix(hash ^ packet->source.low, config.mixers);
    hash = mix(hash ^ details->destination.high ^ details->destination.low, config.mixers);
    return mix(hash ^ details->datagram, config.mixers);
}

INLINE __u64 *note_place(__u64 hash)
{
    return &state.datagrams[(hash >> 32) % DATAGRAM_NOTES];
}

INLINE void leave_note(__u64 hash, __u64 rule)
{
    WRITE_ONCE(*note_place(hash),
               (hash & -(1 << NOTE_BITS)) | rule << NOTE_COUNT_BITS | FRAGMENTS_IN_A_DATAGRAM);
}

/* The rule that passed the first fragment, or NO_NOTE. A core that loses the race for the note
 * uses the source's allowance instead, so a note never admits more than it says. */
INLINE __u32 follow_note(__u64 hash)
{
    __u64 *place = note_place(hash);
    __u64 note = READ_ONCE(*place);

    if ((note ^ hash) >> NOTE_BITS || !(note & ((1 << NOTE_COUNT_BITS) - 1)) ||
        __sync_val_compare_and_swap(place, note, note - 1) != note)
        return NO_NOTE;
    return note >> NOTE_COUNT_BITS & ((1 << NOTE_RULE_BITS) - 1);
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
