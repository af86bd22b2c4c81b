#include "policy/requests/grants.h"

enum { ALGORITHM_DEFAULT = -1 };

static bool has_key(const struct node *node, const char *key)
{
    for (size_t i = 0; node->kind == NODE_MAP && i < node->count; i++)
        if (keyword_equal(node->keys[i]->text, key))
            return true;
    return false;
}

static bool is_rate_map(const struct node *node)
{
    return node->kind == NODE_MAP && !has_key(node, "rate") && !has_key(node, "burst");
}

static bool has_burst(const struct node *node)
{
    for (size_t i = 0; is_rate_map(node) && i < node->count; i++)
        if (has_key(node->items[i], "burst"))
            return true;
    return has_key(node, "burst");
}

int grants_collect_tiers(const struct node *limit, struct tiers *tiers, struct error *err)
{
    for (size_t i = 0; is_rate_map(limit) && i < limit->count; i++)
        TRY(tiers_read(tiers, limit->keys[i], err));
    return 0;
}

static enum algorithm choose_algorithm(int configured, struct rate rate, bool burst)
{
    if (rate.amount == 0)
        return ALGORITHM_FIXED_WINDOW; /* refuses everything, and divides by nothing */
    if (configured != ALGORITHM_DEFAULT)
        return configured;
    if (burst)
        return ALGORITHM_TOKEN_BUCKET;
    return rate.calendar == CALENDAR_NONE ? ALGORITHM_SLIDING_WINDOW : ALGORITHM_FIXED_WINDOW;
}

int grant_make(const struct written_grant *written, const struct request_limit *limit,
               struct grant *grant, struct error *err)
{
    struct rate rate = written->rate;

    if (limit->is_in_flight != (rate.period == 0) && !written->is_unlimited)
        return fail(err, -EINVAL, "expected %s",
                    limit->is_in_flight ? "a number of requests in flight"
                                        : "a rate, such as 100/min");
    rate.period = rate.period ?: limit->lease;

    enum algorithm algorithm = choose_algorithm(limit->algorithm, rate, written->burst);

    *grant = (struct grant){.kind = written->is_unlimited ? GRANT_UNLIMITED : GRANT_LIMITED};
    if (written->is_unlimited)
        return 0;
    if (rate.unit == RATE_BITS)
        return fail(err, -EINVAL, "a request's cost is not in bits; write 100/s or 10MB/s");
    if (written->burst && rate.amount == 0)
        return fail(err, -EINVAL, "a rate of 0 refuses everything, and cannot have a burst");
    if (written->burst && !algorithm_is_bucket(algorithm))
        return fail(err, -EINVAL, "%s has no burst; token-bucket and leaky-bucket do",
                    algorithm_names[algorithm]);
    grant->allowance =
        (struct allowance){rate.amount,
                           written->burst ?: rate.amount,
                           rate.period,
                           algorithm,
                           algorithm == ALGORITHM_FIXED_WINDOW ? rate.calendar : CALENDAR_NONE,
                           (unsigned)limit->name_hash};

    const char *fault = allowance_fault(&grant->allowance);
    return fault ? fail(err, -ERANGE, "%s", fault) : 0;
}

/* RATE, {rate: RATE, burst: N} or unlimited. */
static int read_grant(const struct node *node, const struct request_limit *limit,
                      struct grant *grant, struct error *err)
{
    const struct node *rate = node, *burst = NULL;
    struct written_grant written = {0};

    if (node->kind == NODE_MAP)
        TRY(node_fields(node, err, {"rate", &rate}, {"burst", &burst}));
    if (!rate)
        return node_fail(node, err, "\"rate\" is missing");
    written.is_unlimited =
        !burst && rate->kind == NODE_TEXT && keyword_equal(rate->text, "unlimited");
    if (!written.is_unlimited && limit->is_in_flight)
        TRY(node_count(node, 0, ALLOWANCE_MAX_COUNT, &written.rate.amount, err));
    else if (!written.is_unlimited)
        TRY(node_rate(rate, &written.rate, err));
    TRY((written.rate.unit == RATE_BYTES ? node_size : node_count)(burst, 1, ALLOWANCE_MAX_COUNT,
                                                                   &written.burst, err));

    int code = grant_make(&written, limit, grant, err);
    return node_locate(code == -ERANGE ? node : burst ?: rate, code, err);
}

static int read_rate_map(const struct node *node, const struct tiers *tiers,
                         struct request_limit *limit, struct error *err)
{
    const struct allowance *first = NULL;

    if (node->count == 0)
        return node_fail(node, err, "a rate is missing here, such as 100/min");
    for (size_t i = 0; i < node->count; i++) {
        struct grant *grant = &limit->grants[tiers_find(tiers, text_of(node->keys[i]->text))];

        if (grant->kind != GRANT_NONE)
            return node_fail(node->keys[i], err, "duplicate key \"%s\"", node->keys[i]->text);
        TRY(read_grant(node->items[i], limit, grant, err));
        if (grant->allowance.count == 0)
            continue;
        first = first ?: &grant->allowance;
        if (grant->allowance.period != first->period)
            return node_fail(node->items[i], err,
                             "the rates of a map share one period, here %s; for another period, "
                             "add another limit",
                             duration_words(first->period).text);
    }
    return 0;
}

static int read_by_tier(const struct node *node, const struct tiers *tiers,
                        struct request_limit *limit, struct error *err)
{
    struct grant all = {.kind = GRANT_NONE};

    if (!is_rate_map(node))
        TRY(read_grant(node, limit, &all, err));
    limit->grants = xcalloc(tiers->count, sizeof *limit->grants);
    for (size_t i = 0; i < tiers->count; i++)
        limit->grants[i] = all;
    if (is_rate_map(node))
        TRY(read_rate_map(node, tiers, limit, err));
    for (size_t i = 0; i < tiers->count; i++) {
        const struct tier *tier = &tiers->items[i];

        if (!match_admits_tier(&limit->match, tiers_name(tiers, (int)i)))
            limit->grants[i].kind = GRANT_UNMATCHED;
        else if (limit->grants[i].kind == GRANT_NONE && i != TIER_ANONYMOUS)
            return node_fail(node, err,
                             "there is no rate for the tier \"%s\", which %s names; give it one, "
                             "or \"unlimited\"",
                             tiers_show(tiers, i).text, tier->origin);
    }
    return 0;
}

static int read_overrides(const struct node *node, const struct slots *slots,
                          const struct customers *customers, struct request_limit *limit,
                          struct error *err)
{
    struct customer_map *overrides = &limit->overrides;

    overrides->map = MAP_OF(struct override);
    if (!node || node->kind == NODE_EMPTY)
        return 0;
    if (node->kind != NODE_MAP)
        return node_fail(node, err, "expected customers and their rates, such as {acme: 500/min}");
    for (size_t i = 0; i < node->count; i++) {
        struct written_customer written;
        struct grant grant = {0};

        TRY(customers_read_key(customers, slots, node->keys[i], overrides, &written, err));
        TRY(read_grant(node->items[i], limit, &grant, err));
        overrides->has_digests |= written.is_digest;
        for (int j = 0; j < written.count; j++)
            ((struct override *)map_obtain(&overrides->map, written.ids[j]))->grant = grant;
    }
    return 0;
}

int grants_read(const struct grant_nodes *nodes, const struct slots *slots,
                const struct tiers *tiers, const struct customers *customers,
                struct request_limit *limit, struct error *err)
{
    limit->algorithm = has_burst(nodes->limit) ? ALGORITHM_TOKEN_BUCKET : ALGORITHM_DEFAULT;
    TRY(node_choice(nodes->algorithm, algorithm_names, ALGORITHM_COUNT, &limit->algorithm, err));
    TRY(read_by_tier(nodes->limit, tiers, limit, err));
    limit->override_count = nodes->overrides ? nodes->overrides->count : 0;
    return read_overrides(nodes->overrides, slots, customers, limit, err);
}
