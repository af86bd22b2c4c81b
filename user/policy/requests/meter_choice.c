#include "policy/requests/meter_choice.h"

/* Of its rates by tier; CALENDAR_NONE also if it has none. */
static enum rate_calendar calendar_of(const struct request_policy *policy,
                                      const struct request_limit *limit, bool *has_rate)
{
    *has_rate = false;
    for (size_t tier = 0; tier < policy->tiers.count; tier++) {
        const struct grant *grant = &limit->grants[tier];

        *has_rate |= grant->kind == GRANT_LIMITED;
        if (grant->kind == GRANT_LIMITED && grant->allowance.calendar)
            return grant->allowance.calendar;
    }
    return CALENDAR_NONE;
}

/* Nobody invoices an address or a path, nor the names that a login limit is tried with. */
static bool is_invoiced(const struct request_policy *policy, const struct request_limit *limit,
                        bool is_quota)
{
    const struct slots *slots = &policy->slots;
    slot_set of_clients = SLOT_BIT(SLOT_IP) | SLOT_BIT(SLOT_PATH) |
                          (slots->network == NO_SLOT ? 0 : SLOT_BIT(slots->network));

    return !(limit->key_slots & of_clients) &&
           (is_quota || limit->key_slots & (policy->customers.naming | policy->customers.shared));
}

/* The customer comes first, so that all of its keys lie together. */
static void order_key(const struct customers *customers, struct request_limit *limit)
{
    slot_set by = customers->by == NO_SLOT ? 0 : SLOT_BIT(customers->by);
    const slot_set ranks[] = {by, (customers->naming | customers->shared) & ~by,
                              ~(customers->naming | customers->shared | SLOT_BIT(SLOT_TIER)),
                              SLOT_BIT(SLOT_TIER)};
    int count = 0;

    for (size_t rank = 0; rank < COUNT_OF(ranks); rank++)
        for (int i = 0; i < limit->key_count; i++)
            if (ranks[rank] & SLOT_BIT(limit->sorted_key[i]))
                limit->meter_key[count++] = limit->sorted_key[i];
}

void meters_choose(struct request_policy *policy, bool has_api)
{
    bool is_billed = has_api || policy->customers.member_kinds;

    for (struct request_limit *limit = policy->limits; limit < policy->limits + policy->count;
         limit++) {
        enum meter_setting setting = limit->meter_setting;
        bool has_rate;
        enum rate_calendar calendar = calendar_of(policy, limit, &has_rate);
        bool is_quota = calendar || !has_rate;

        if (setting == METER_OFF || limit->is_in_flight ||
            (setting == METER_AUTO && !(is_billed && is_invoiced(policy, limit, is_quota))))
            continue;
        limit->meter =
            setting == METER_BY_DAY || (calendar == CALENDAR_DAY && setting != METER_BY_MONTH)
                ? CALENDAR_DAY
                : CALENDAR_MONTH;
        order_key(&policy->customers, limit);
        policy->meter_count++;
        policy->has_costs = true;
    }
}
