#include "cli/depths.h"

void status_print_requests(const json_t *status)
{
}
