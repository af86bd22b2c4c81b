/* Addresses as the XDP program holds them. */
#pragma once

#include "base/address.h"
#include "state.h"

static inline enum family family_of(ip_address address)
{
    return address_is_ipv4(address) ? FAMILY_IPV4 : FAMILY_IPV6;
}

static inline struct wire_address wire_of_bits(ip_address bits)
{
    return (struct wire_address){(uint64_t)(bits >> 64), (uint64_t)bits};
}

static inline struct wire_address wire_of(ip_address address)
{
    return wire_of_bits(address_is_ipv4(address) ? address << IPV4_MAPPED_BITS : address);
}

static inline ip_address address_of_wire(enum family family, struct wire_address wire)
{
    return family == FAMILY_IPV4 ? IPV4_FIRST | wire.high >> 32
                                 : (ip_address)wire.high << 64 | wire.low;
}

/* `lengths` are within each family, as a rule's `prefixes` are. */
static inline struct prefix prefix_by_family(ip_address address, const unsigned lengths[FAMILIES])
{
    return prefix_of(address, address_is_ipv4(address) ? IPV4_MAPPED_BITS + lengths[FAMILY_IPV4]
                                                       : lengths[FAMILY_IPV6]);
}
