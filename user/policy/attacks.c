#include "policy/attacks.h"

#include "base/memory.h"

/* Below the lowest, a flood gives too few samples to judge by. */
enum { DEFAULT_RATE = 1000, LOWEST_RATE = 100 };
enum { MOST_HOOK_WORDS = 64 };

static int read_least_rate(const struct node *node, double *least_rate, struct error *err)
{
    struct rate rate = {.amount = DEFAULT_RATE, .period = SECOND};

    TRY(node_rate(node, &rate, err));
    *least_rate = (double)rate.amount / seconds_of(rate.period);
    if (rate.unit != RATE_COUNT || *least_rate < LOWEST_RATE)
        return node_fail(node, err, "min_rate is in packets, and at least %d/s", LOWEST_RATE);
    return 0;
}

static int read_hook(const struct node *node, char ***hook, struct error *err)
{
    size_t count = node_length(node);
    const char *word = "";

    if (!count)
        return 0;
    if (count > MOST_HOOK_WORDS)
        return node_fail(node, err, "a hook has at most %d words", MOST_HOOK_WORDS);
    TRY(node_text(node_item(node, 0), &word, err));
    if (node->kind != NODE_LIST && strchr(word, ' '))
        return node_fail(node, err,
                         "no shell splits a hook into words; write a list, such as "
                         "[/usr/local/bin/notify, --urgent]");
    *hook = xcalloc(count + 1, sizeof **hook);
    TRY(node_path(node_item(node, 0), &(*hook)[0], err));
    for (size_t i = 1; i < count; i++) {
        TRY(node_text(node_item(node, i), &word, err));
        (*hook)[i] = xstrdup(word);
    }
    return 0;
}

int attack_policy_read(const struct node *node, struct attack_policy *policy, struct error *err)
{
    const struct node *least_rate, *hook;

    TRY(node_fields(node, err, {"min_rate", &least_rate}, {"hook", &hook}));
    TRY(read_least_rate(least_rate, &policy->least_rate, err));
    return read_hook(hook, &policy->hook, err);
}

void attack_policy_clear(struct attack_policy *policy)
{
    for (char **word = policy->hook; word && *word; word++)
        free(*word);
    free(policy->hook);
}
