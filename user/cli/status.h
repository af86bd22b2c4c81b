/* Each prints one part of the daemon's status. */
#pragma once

#include "base/json.h"

void status_print_attack(const json_t *status);
void status_print_packets(const json_t *status);
void status_print_requests(const json_t *status);
/* The part of the last on tokens, countries and ASNs. */
void status_print_identity(const json_t *status);
