/*
 * Tickets and their settlements. An input is a ticket, and a status and a cost on further lines. It
 * is also taken as damage to a real ticket, which must then be refused.
 */
#include "fuzz/rig.h"

static const char policy_text[] =
    "requests:\n"
    "- {name: window, limit: 90/min, cost: n, count: {status: 2xx}, block: 1min}\n"
    "- {name: log, algorithm: sliding-log, limit: 90/min, cost: n}\n"
    "- {name: bucket, limit: {rate: 1/day, burst: 9}, cost: n}\n"
    "- {name: slots, in_flight: 2}\n";

static bool is_settled(struct engine_context *context, struct text ticket, struct text rest)
{
    struct attribute attributes[] = {{TEXT("status"), text_cut(&rest, '\n')}, {TEXT("n"), rest}};
    struct settle_request request = {ticket, attributes, .attribute_count = COUNT_OF(attributes)};

    return SUCCEEDS(engine_settle(context, &request, rig_now, &err)) &&
           request.result == SETTLE_DONE;
}

static struct text check(struct engine_context *context)
{
    struct request request = {.cost = 3, .max_wait = NEVER};
    struct decision decision;
    struct request_batch batch = {.requests = &request, .count = 1, .decisions = &decision};

    MUST_SUCCEED(engine_decide(context, &batch, rig_now, &err));
    return decision.ticket;
}

void fuzz(struct text input)
{
    AUTO_POLICY struct policy *policy = NULL;

    MUST_SUCCEED(rig_parse_policy(text_of(policy_text), &policy, &err));

    AUTO_ENGINE struct engine *engine = engine_new(policy);
    CLEANUP(engine_context_free_cleanup)
    struct engine_context *context = engine_context_new(engine);
    struct text real = check(context), rest = input, given = text_cut(&rest, '\n'), damaged;
    AUTO_FREE char *bytes = rig_damage(real, input, &damaged.length);

    damaged.data = bytes;
    if (!text_equal(text_trim(given), real))
        REQUIRE(!is_settled(context, given, rest));
    if (!text_equal(text_trim(damaged), real))
        REQUIRE(!is_settled(context, damaged, TEXT("200\n1")));
    rig_now += SECOND;
    REQUIRE(is_settled(context, real, rest) || rest.length > 0);
    is_settled(context, real, TEXT(""));
    REQUIRE(!is_settled(context, real, TEXT("500")));
    check(context);
}
