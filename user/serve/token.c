#include "serve/token.h"

#include <sodium.h>

#include "serve/listener.h"

static char *const *tokens_of(const struct connection *connection)
{
    const struct listen_policy *settings = pool_settings(connection->pool);

    if (!settings->admin_tokens[0] || !connection->listener)
        return settings->tokens;
    return listen_tokens(settings, connection->listener->endpoint.protocol);
}

bool token_required(const struct connection *connection)
{
    return tokens_of(connection)[0] != NULL;
}

static bool same_secret(struct text a, struct text b)
{
    return a.length == b.length && sodium_memcmp(a.data, b.data, a.length) == 0;
}

bool token_is_among(char *const tokens[MAX_TOKENS], struct text offered)
{
    struct text bearer = offered;

    if (!offered.length)
        return false;
    bearer =
        text_equal_folded(text_cut(&bearer, ' '), TEXT("Bearer")) ? text_trim(bearer) : offered;
    for (size_t i = 0; i < MAX_TOKENS && tokens[i]; i++)
        if (same_secret(offered, text_of(tokens[i])) || same_secret(bearer, text_of(tokens[i])))
            return true;
    return false;
}

bool token_matches(const struct connection *connection, struct text offered)
{
    return token_is_among(tokens_of(connection), offered);
}

void token_note_refusal(const struct connection *connection)
{
    static struct log_throttle throttle;
    struct pool *pool = connection->pool;

    pool->unauthorized++;
    pool->last_unauthorized = clock_monotonic();
    if (log_throttle_pass(&throttle, pool->now, MINUTE))
        log_warning("refused a caller that did not have the token of listen.token_file: send it "
                    "in " TOKEN_HEADER
                    ", as a Bearer token, with AUTH, or as HAProxy's rateweir_token");
}
