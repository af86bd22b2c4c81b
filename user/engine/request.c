#include "engine/request.h"

int request_parse_cost(struct text text, uint64_t *cost, struct error *err)
{
    size_t at = 0;

    for (*cost = 0; at < text.length && *cost <= REQUEST_MAX_COST; at++) {
        if (text.data[at] < '0' || text.data[at] > '9')
            break;
        *cost = *cost * 10 + (uint64_t)(text.data[at] - '0');
    }
    if (at == 0 || at < text.length || *cost > REQUEST_MAX_COST)
        return request_fail_cost(err);
    return 0;
}

const char *settle_result_error(enum settle_result result)
{
    if (result == SETTLE_FORGED)
        return "the ticket is not one that this daemon or its fleet has issued";
    if (result == SETTLE_UNVERIFIED)
        return "the ticket cannot be verified until Redis is back; settle it again later";
    return NULL;
}

int request_fail_cost(struct error *err)
{
    return fail(err, -EINVAL, "cost must be a whole number from 0 to 10^15");
}
