#include "engine/observer.h"

/* Nobody has said what a caller's own key holds, so it is shown as a secret is. */
static struct words throttle_words(struct text key)
{
    static const struct slots secret = {.secret = SLOT_BIT(0)};

    return slots_show(&secret, 0, key);
}

void observer_name_keys(struct plan *plan, const struct request *request)
{
    plan->keys = xreallocarray(plan->keys, plan->claim_room + 1, sizeof *plan->keys);
    for (size_t i = plan->requests[plan->count - 1].first_claim; i < plan->claim_count; i++)
        plan->keys[i] = request->throttle ? throttle_words(request->throttle->key)
                                          : plan_key_words(plan->engine, plan->claims[i].limit);
}
