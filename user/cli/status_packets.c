#include "cli/depths.h"

void status_print_packets(const json_t *status)
{
}
