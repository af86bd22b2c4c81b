#include "serve/token.h"

#include <sodium.h>

#include "serve/pool.h"

bool token_required(const struct connection *connection)
{
    return pool_settings(connection->pool)->token != NULL;
}

static bool same_secret(struct text a, struct text b)
{
    return a.length == b.length && sodium_memcmp(a.data, b.data, a.length) == 0;
}

bool token_matches(const struct connection *connection, struct text offered)
{
    const char *token = pool_settings(connection->pool)->token;
    struct text scheme = offered;

    if (!token || !offered.length)
        return false;
    return same_secret(offered, text_of(token)) ||
           (text_equal_folded(text_cut(&scheme, ' '), TEXT("Bearer")) &&
            same_secret(text_trim(scheme), text_of(token)));
}

void token_log_refusal(const struct connection *connection)
{
    static struct log_gate gate;

    if (log_gate_pass(&gate, connection->pool->now, MINUTE))
        log_warning("refused a caller that did not have the token of listen.token_file: send it "
                    "in " TOKEN_HEADER ", as a Bearer token, or with AUTH");
}
