/* An engine made from a policy's text, and requests written as "user=alice cost=2". */
#pragma once

#include "unit.h"

#include "base/hash.h"
#include "engine/engine.h"
#include "engine/internal.h"
#include "engine/manage.h"

/* 2027-01-15T08:00:00Z */
#define T0 (1800000000 * SECOND)
#define AUTO_ENGINE CLEANUP(engine_free_cleanup)

static inline int parse_policy(const char *text, struct policy **policy, struct error *err)
{
    return policy_parse("policy.yaml", text_of(text), policy, err);
}

static inline struct engine *engine_of(const char *text)
{
    AUTO_POLICY struct policy *policy = NULL;

    assert_succeeds(parse_policy(text, &policy, &err));
    return engine_new(policy);
}

/* It lasts until the next call for another engine. */
static inline struct engine_context *context_of(struct engine *engine)
{
    static struct engine_context *context;

    if (!context || context->planner.engine != engine) {
        engine_context_free_cleanup(&context);
        context = engine_context_new(engine);
    }
    return context;
}

static inline void reload(struct engine *engine, const char *text)
{
    AUTO_POLICY struct policy *policy = NULL;

    assert_succeeds(parse_policy(text, &policy, &err));
    engine_use_policy(engine, policy, T0);
}

/* A policy whose one limit is named plan and keyed by user. The text lasts until the next call. */
static inline const char *plan_with(const char *settings)
{
    static char text[512];

    snprintf(text, sizeof text, "requests: [{name: plan, key: [user], %s}]", settings);
    return text;
}

struct written_request {
    struct request request;
    struct attribute attributes[8];
};

/* Words are split at '&' if there is one, and otherwise at spaces. max_wait is in milliseconds. */
static inline struct request request_of(const char *words, struct written_request *written)
{
    struct request request = {.attributes = written->attributes, .cost = 1, .max_wait = NEVER};
    char separator = strchr(words, '&') ? '&' : ' ';

    for (struct text rest = text_of(words); rest.data;) {
        struct text value = text_cut(&rest, separator), name = text_cut(&value, '=');

        if (text_equal(name, TEXT("cost")))
            request.cost = strtoull(value.data, NULL, 10);
        else if (text_equal(name, TEXT("max_wait")))
            request.max_wait = strtoll(value.data, NULL, 10) * MILLISECOND;
        else if (value.data)
            written->attributes[request.attribute_count++] = (struct attribute){name, value};
    }
    return written->request = request;
}

static inline int try_asking(struct engine *engine, nanos now, const char *words,
                             struct decision *decision, struct error *err)
{
    struct written_request written;
    struct request request = request_of(words, &written);

    return engine_decide(
        context_of(engine),
        &(struct request_batch){.requests = &request, .count = 1, .decisions = decision}, now, err);
}

static inline struct decision ask(struct engine *engine, nanos now, const char *words)
{
    struct decision decision;

    assert_succeeds(try_asking(engine, now, words, &decision, &err));
    return decision;
}

/* A ticket that outlasts the next request. */
struct kept_ticket {
    char text[512];
};

static inline struct kept_ticket ticket_of(struct decision decision)
{
    struct kept_ticket ticket = {0};

    assert_in_range(decision.ticket.length, 1, sizeof ticket.text - 1);
    memcpy(ticket.text, decision.ticket.data, decision.ticket.length);
    return ticket;
}

static inline enum settle_result settle(struct engine *engine, nanos now, struct kept_ticket ticket,
                                        const char *words)
{
    struct written_request written;
    struct request request = request_of(words, &written);
    struct settle_request settlement = {text_of(ticket.text), request.attributes,
                                        .attribute_count = request.attribute_count};

    assert_succeeds(engine_settle(context_of(engine), &settlement, now, &err));
    return settlement.result;
}

/* How many of `count` requests at one moment are allowed. */
static inline int allowed_of(struct engine *engine, nanos now, const char *words, int count)
{
    int allowed = 0;

    for (int i = 0; i < count; i++)
        allowed += ask(engine, now, words).allowed;
    return allowed;
}

/* From 0 to `bound` - 1, the same on every run. */
static inline uint64_t draw(uint64_t *state, uint64_t bound)
{
    return hash_join(0x5eed, ++*state) % bound;
}
