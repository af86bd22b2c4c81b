#include "serve/headers.h"

#include <inttypes.h>

static inline void add_number(struct buffer *out, const char *before, int64_t number)
{
    buffer_add_string(out, before);
    buffer_add_integer(out, number);
}

/* The draft has whole seconds only, so 5 in 100 ms is told as 50 in a second. */
static void add_policy(struct buffer *out, const struct decision *decision)
{
    int64_t seconds = seconds_up(decision->window);
    uint64_t quota = decision->quota;

    if (seconds * SECOND != decision->window)
        quota = (unsigned __int128)quota * seconds * SECOND / decision->window;
    buffer_add_string(out, "\r\nRateLimit-Policy: \"");
    buffer_add_string(out, decision->rule);
    add_number(out, "\";q=", (int64_t)quota);
    add_number(out, ";w=", seconds);
}

/* The draft's t is when there is more quota, and Retry-After must not come before it. */
static void add_state(struct buffer *out, const struct decision *decision)
{
    nanos wait = can_retry(decision) ? decision->retry_after : decision->reset;

    buffer_add_string(out, "\r\nRateLimit: \"");
    buffer_add_string(out, decision->rule);
    add_number(out, "\";r=", (int64_t)decision->remaining);
    add_number(out, ";t=", seconds_up(wait));
}

void headers_write(struct buffer *out, const struct decision *decision)
{
    if (decision->has_limit) {
        add_number(out, "X-RateLimit-Limit: ", (int64_t)decision->limit);
        add_number(out, "\r\nX-RateLimit-Remaining: ", (int64_t)decision->remaining);
        add_number(out, "\r\nX-RateLimit-Reset: ", seconds_up(decision->reset_at));
        add_state(out, decision);
        add_policy(out, decision);
        buffer_add_string(out, "\r\n");
    }
    if (can_retry(decision)) {
        add_number(out, "Retry-After: ", seconds_up(decision->retry_after));
        buffer_add_string(out, "\r\n");
    }
}

struct words refusal_body(const struct decision *decision)
{
#define BODY(wait) "{\"error\":\"Too Many Requests\",\"retryAfter\":" wait "}"
    if (!can_retry(decision))
        return (struct words){BODY("null")};
    return words_printf(BODY("%" PRId64), seconds_up(decision->retry_after));
#undef BODY
}
