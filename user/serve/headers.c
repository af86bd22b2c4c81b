#include "serve/headers.h"

static inline void add_number(struct buffer *out, const char *before, int64_t number)
{
    buffer_add_string(out, before);
    buffer_add_integer(out, number);
}

static inline void add_name(struct buffer *out, const char *before, const char *rule)
{
    buffer_add_string(out, before);
    buffer_add_string(out, rule);
}

/* The draft has whole seconds only, so 5 in 100 ms is told as 50 in a second. */
static inline void add_policy(struct buffer *out, const char *before,
                              const struct near_limit *limit)
{
    int64_t seconds = seconds_up(limit->window);
    uint64_t quota = limit->quota;

    if (seconds * SECOND != limit->window)
        quota = (unsigned __int128)quota * seconds * SECOND / limit->window;
    add_name(out, before, limit->rule);
    add_number(out, "\";q=", (int64_t)quota);
    if (limit->window > 0)
        add_number(out, ";w=", seconds);
    else
        buffer_add_string(out, ";qu=\"concurrent-requests\"");
}

static inline void add_state(struct buffer *out, const char *before, const struct near_limit *limit)
{
    add_name(out, before, limit->rule);
    add_number(out, "\";r=", (int64_t)limit->remaining);
    add_number(out, ";t=", seconds_up(limit->reset));
}

/* The draft's t is when there is more quota, and Retry-After must not come before it. */
static void add_lists(struct buffer *out, const struct decision *decision)
{
    struct near_limit own = {decision->rule, decision->remaining, decision->quota, decision->window,
                             can_retry(decision) ? decision->retry_after : decision->reset};
    struct near_limit near[MAX_NEAR_LIMITS];
    size_t count = decision->plan || decision->near ? decision_near_limits(decision, near) : 0;

    add_state(out, "\r\nRateLimit: \"", &own);
    for (size_t i = 0; i < count; i++)
        add_state(out, ", \"", &near[i]);
    add_policy(out, "\r\nRateLimit-Policy: \"", &own);
    for (size_t i = 0; i < count; i++)
        add_policy(out, ", \"", &near[i]);
}

void headers_write(struct buffer *out, const struct decision *decision)
{
    if (decision->has_limit) {
        add_number(out, "X-RateLimit-Limit: ", (int64_t)decision->limit);
        add_number(out, "\r\nX-RateLimit-Remaining: ", (int64_t)decision->remaining);
        add_number(out, "\r\nX-RateLimit-Reset: ", seconds_up(decision->reset_at));
        add_lists(out, decision);
        buffer_add_string(out, "\r\n");
    }
    if (can_retry(decision)) {
        add_number(out, "Retry-After: ", seconds_up(decision->retry_after));
        buffer_add_string(out, "\r\n");
    }
}

struct refusal refusal_body(const struct decision *decision)
{
    struct refusal body;
    char *at = stpcpy(body.text, "{\"error\":\"Too Many Requests\",\"retryAfter\":");

    at = can_retry(decision) ? format_integer(at, seconds_up(decision->retry_after))
                             : stpcpy(at, "null");
    stpcpy(stpcpy(stpcpy(at, ",\"limit\":\""), decision->rule), "\"}");
    return body;
}
