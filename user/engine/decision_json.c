#include "engine/decision_json.h"

#define PUT(out, literal) ((char *)mempcpy((out), (literal), sizeof(literal) - 1))

static char *put_count(char *out, uint64_t count)
{
    char digits[20], *first = digits + sizeof digits;

    do
        *--first = (char)('0' + count % 10);
    while (count /= 10);
    while (first < digits + sizeof digits)
        *out++ = *first++;
    return out;
}

static char *put_seconds(char *out, nanos time)
{
    unsigned micros = (unsigned)(time % SECOND / MICROSECOND);

    out = put_count(out, (uint64_t)(time / SECOND));
    if (micros > 0)
        *out++ = '.';
    for (; micros > 0; micros = micros % 100000 * 10)
        *out++ = (char)('0' + micros / 100000);
    return out;
}

static char *put_name(char *out, const char *name)
{
    if (!name)
        return PUT(out, "null");
    *out++ = '"';
    return PUT(stpcpy(out, name), "\"");
}

size_t decision_json(const struct decision *decision, char out[DECISION_JSON_MAX])
{
    char *at = decision->allowed ? PUT(out, "{\"allowed\":true") : PUT(out, "{\"allowed\":false");

    at = put_name(PUT(at, ",\"rule\":"), decision->rule);
    if (decision->has_limit) {
        at = put_count(PUT(at, ",\"limit\":"), decision->limit);
        at = put_count(PUT(at, ",\"remaining\":"), decision->remaining);
        at = put_seconds(PUT(at, ",\"reset\":"), decision->reset);
    } else {
        at = PUT(at, ",\"limit\":null,\"remaining\":null,\"reset\":null");
    }
    if (decision->allowed || decision->retry_after == NEVER)
        at = PUT(at, ",\"retry_after\":null");
    else
        at = put_seconds(PUT(at, ",\"retry_after\":"), decision->retry_after);
    at = put_seconds(PUT(at, ",\"delay\":"), decision->delay);
    if (decision->dry_run_rule)
        at = put_name(PUT(at, ",\"would_deny\":"), decision->dry_run_rule);
    if (decision->ticket.length > 0) {
        at = mempcpy(PUT(at, ",\"ticket\":\""), decision->ticket.data, decision->ticket.length);
        *at++ = '"';
    }
    return (size_t)(PUT(at, "}") - out);
}
