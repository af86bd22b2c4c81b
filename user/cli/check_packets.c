#include "cli/depths.h"

void check_describe_packets(const struct policy *policy, json_t *rules, json_t *notes)
{
}
