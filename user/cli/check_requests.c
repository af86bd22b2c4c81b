#include "cli/depths.h"

void check_describe_requests(const struct policy *policy, json_t *rules, json_t *notes)
{
}
