/* The terms that a policy and the BPF program have in common. */
#pragma once

enum family { FAMILY_IPV4, FAMILY_IPV6, FAMILIES };

enum { MAX_RULES = 256 };

/* From narrow to wide. The first two have a bucket for each prefix, in the table. */
enum level { LEVEL_SOURCE, LEVEL_NETWORK, LEVEL_NEW_SOURCES, LEVEL_TOTAL, LEVELS };
enum { KEYED_LEVELS = LEVEL_NEW_SOURCES };

enum unit { UNIT_PACKETS, UNIT_BYTES, UNITS };

/* A meter is one limit of a rule: a level in a unit. */
#define METER(level, unit) ((level)*UNITS + (unit))
enum { METERS = LEVELS * UNITS };

/* Why a packet got its verdict. The levels' reasons are in the levels' order, and their names are
 * the policy's keys. */
#define REASON_TABLE(X)                                                                            \
    X(REASON_PER_SOURCE, "per_source")                                                             \
    X(REASON_PER_NETWORK, "per_network")                                                           \
    X(REASON_NEW_SOURCES, "new_sources")                                                           \
    X(REASON_TOTAL, "total")                                                                       \
    X(REASON_BLOCK, "block")                                                                       \
    X(REASON_ACTION, "action")                                                                     \
    X(REASON_PASSED, "passed")

#define AS_ENUMERATOR(symbol, name) symbol,
#define AS_NAME(symbol, name) [symbol] = (name),

enum packet_reason { REASON_TABLE(AS_ENUMERATOR) REASONS };

/* Shared levels drop the lowest rank first. */
#define RANK_TABLE(X)                                                                              \
    X(RANK_ATTACK, "attack")                                                                       \
    X(RANK_NEW, "new")                                                                             \
    X(RANK_RETURNED, "returned")                                                                   \
    X(RANK_KNOWN, "known")                                                                         \
    X(RANK_TRUSTED, "trusted")

enum rank { RANK_TABLE(AS_ENUMERATOR) RANKS };

enum action { ACTION_LIMIT, ACTION_PASS, ACTION_DROP };

/* A service is a protocol with what divides it further: the destination port and SYN, or the ICMP
 * type. Each of these is where one such range starts. */
enum service {
    SERVICE_TCP = 0,
    SERVICE_TCP_SYN = SERVICE_TCP + 65536,
    SERVICE_UDP = SERVICE_TCP_SYN + 65536,
    SERVICE_ICMP = SERVICE_UDP + 65536,
    SERVICE_ICMPV6 = SERVICE_ICMP + 256,
    SERVICE_OTHER = SERVICE_ICMPV6 + 256,   /* by protocol */
    SERVICE_FRAGMENT = SERVICE_OTHER + 256, /* later fragments, by protocol */
    SERVICES = SERVICE_FRAGMENT + 256,
};

enum { DNS_PORT = 53 };

/* The fields that map a number to the rule set that accepts it. The first three have 16 bits. */
enum number_field {
    FIELD_SOURCE_PORT,
    FIELD_LENGTH,
    FIELD_WINDOW,
    FIELD_TTL,
    FIELD_TCP_FLAGS,
    FIELD_FRAGMENT,
    FIELD_UNSOLICITED,
    NUMBER_FIELDS
};
enum { NUMBER_RANGE = 65536, BYTE_RANGE = 256 };

#define number_range(field) ((field) < FIELD_TTL ? NUMBER_RANGE : BYTE_RANGE)

enum { MAX_PAYLOADS = 64, LONGEST_PAYLOAD = 32 };

enum side { SIDE_SOURCE, SIDE_DESTINATION, SIDES };
