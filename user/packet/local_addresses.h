/* The host's own addresses, and its subnets' broadcast addresses. The filter sends no reply to
 * either, and only a packet to the first kind can be unsolicited. */
#pragma once

#include <ifaddrs.h>

#include "base/address.h"
#include "base/memory.h"
#include "packet/kernel_map.h"

DEFINE_CLEANUP(struct ifaddrs *, freeifaddrs)
#define AUTO_IFADDRS CLEANUP(freeifaddrs_cleanup)

/* Makes the map hold those that the host has now. */
int local_addresses_update(const struct kernel_map *map, struct error *err);

/* Whether it is of the first kind. */
bool local_addresses_have(const struct kernel_map *map, ip_address address);
