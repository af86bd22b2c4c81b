/* A packet rule's `match`. */
#pragma once

#include <net/if.h>

#include "policy/addresses/address_lists.h"
#include "policy/packets/packet_fields.h"

struct interface_name {
    char text[IFNAMSIZ];
};

/* A NULL or absent condition accepts everything. */
struct packet_match {
    uint64_t *services; /* a bitmap: protocol, port, syn and icmp_type together; never NULL */
    uint64_t *numbers[NUMBER_FIELDS];
    struct address_set *addresses[SIDES];
    struct interface_name *interfaces;
    size_t interface_count;
    struct payload *payloads; /* any of them */
    size_t payload_count;
    struct packet_match *negations; /* none of them */
    size_t negation_count;
    bool needs_first_fragment; /* it tests something that later fragments lack */
    char *words;               /* the conditions, for people */
};

/* One packet, as far as it is known. */
struct packet_probe {
    enum service service;
    int numbers[NUMBER_FIELDS]; /* -1 if unknown */
    ip_address addresses[SIDES];
    bool has_destination;
    bool matches_no_payload; /* else that is unknown */
    const char *interface;   /* or NULL */
};

struct packet_probe packet_probe_unknown(void);

enum certainty { MATCH_NEVER, MATCH_MAYBE, MATCH_ALWAYS };

int packet_match_read(const struct node *node, struct packet_match *match, struct error *err);
void packet_match_clear(struct packet_match *match);

/* Whether `outer` accepts every packet that `inner` does. */
bool packet_match_covers(const struct packet_match *outer, const struct packet_match *inner);
bool packet_match_has_interface(const struct packet_match *match, const char *name);
bool packet_match_has_syns(const struct packet_match *match);
bool packet_match_has_udp(const struct packet_match *match);
bool packet_match_has_dns(const struct packet_match *match); /* over UDP */
bool packet_match_can_challenge(const struct packet_match *match);
enum certainty packet_match_test(const struct packet_match *match,
                                 const struct packet_probe *probe);

/* A protocol's name or number. "icmp" stands for both families' and gives IPPROTO_ICMP. */
int protocol_parse(const char *text, unsigned *protocol, struct error *err);
/* NULL if it has only a number. */
const char *protocol_name(unsigned protocol);
int node_interface_name(const struct node *node, struct interface_name *name, struct error *err);
