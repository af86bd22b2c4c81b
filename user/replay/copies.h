/* `tcpdump -i any` records a packet on each interface that it crosses: a port and then its bridge,
 * a member and its bond, a VLAN and its parent. The filter judges it once. */
#pragma once

#include "base/clock.h"

struct copies;

struct copies *copies_new(void);
void copies_free(struct copies *copies);

/* How many packets a record stands for: 0 if it is a copy, and usually 1. `interface` is 0 in a
 * capture that names none; there it is more when earlier records turn out to have been no copies.
 */
unsigned copies_weigh(struct copies *copies, uint64_t hash, uint32_t interface, nanos time);
