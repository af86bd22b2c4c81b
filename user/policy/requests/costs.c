#include "policy/requests/costs.h"

#include <ctype.h>

#include "policy/requests/allowance.h"

static int read_amount(const struct node *node, struct slots *slots, struct cost_rule *rule,
                       struct error *err)
{
    const char *text = "";

    rule->slot = NO_SLOT;
    TRY(node_text(node, &text, err));
    if (!isalpha((unsigned char)text[0]) && text[0] != '_')
        return node_count(node, 0, ALLOWANCE_MAX_COUNT, &rule->units, err);
    TRY(slots_use(slots, node, &rule->slot, err));
    if (rule->slot < FIXED_SLOTS || strcasecmp(text, "status") == 0 ||
        strcasecmp(text, "ticket") == 0)
        return node_fail(node, err, "%s is not an amount; name an attribute such as tokens", text);
    return 0;
}

static int read_rule(const struct node *node, struct slots *slots, struct cost_rule *rule,
                     struct error *err)
{
    const struct node *match = NULL, *amount = node;

    if (node->kind == NODE_MAP)
        TRY(node_fields(node, err, {"match", &match}, {"cost", &amount}));
    if (!amount)
        return node_fail(node, err,
                         "\"cost\" is missing, as in {match: {path: /export}, cost: 50}");
    TRY(match_read(match, slots, &rule->match, err));
    return read_amount(amount, slots, rule, err);
}

static int read_rules(const struct node *node, struct slots *slots, struct costs *costs,
                      struct error *err)
{
    if (node_length(node) == 0 || node_length(node) > MAX_COST_RULES)
        return node_fail(node, err,
                         "a cost is a number, an attribute, or a list of 1 to %d matches",
                         MAX_COST_RULES);
    for (size_t i = 0; i < node_length(node); i++) {
        struct cost_rule *rule = APPEND(costs->rules, costs->count);

        if (i > 0 && rule[-1].match.count + rule[-1].match.tier.count == 0)
            return node_fail(node_item(node, i), err,
                             "this is never reached, as the cost before it has no match");
        TRY(read_rule(node_item(node, i), slots, rule, err));
        costs->has_attribute |= rule->slot != NO_SLOT;
        costs->has_zero |= rule->slot == NO_SLOT && rule->units == 0;
    }
    return 0;
}

/* 401, 4xx, 4* or 400-499. */
static int read_statuses(const struct node *node, uint64_t *statuses, struct error *err)
{
    const char *text = "";
    char *end;

    TRY(node_text(node, &text, err));

    long first = strtol(text, &end, 10), last = first;
    if (*end == '-') {
        last = strtol(end + 1, &end, 10);
    } else if (end == text + 1 && (strcasecmp(end, "xx") == 0 || strcmp(end, "*") == 0)) {
        last = (first *= 100) + 99;
        end += strlen(end);
    }
    if (*end || first < FIRST_STATUS || last < first || last >= END_STATUS)
        return node_fail(node, err,
                         "expected a status from 100 to 599, such as 401, 5xx or 200-399");
    while (first <= last)
        bitmap_add(statuses, (size_t)first++);
    return 0;
}

static int read_status_list(const struct node *node, uint64_t *statuses, struct error *err)
{
    if (node_length(node) == 0)
        return node_fail(node, err, "a status is missing here, such as [401, 403]");
    for (size_t i = 0; i < node_length(node); i++)
        TRY(read_statuses(node_item(node, i), statuses, err));
    return 0;
}

static int read_count(const struct node *node, uint64_t *counted, struct error *err)
{
    const struct node *status = NULL, *negation = NULL, *excluded = NULL;
    uint64_t uncounted[BITMAP_WORDS(END_STATUS)] = {0};

    if (node->kind == NODE_MAP)
        TRY(node_fields(node, err, {"status", &status}, {"not", &negation}));
    if (negation)
        TRY(node_fields(negation, err, {"status", &excluded}));
    if (negation ? !excluded : !status)
        return node_fail(node, err, "expected {status: [401, 403]} or {not: {status: 5xx}}");
    if (status)
        TRY(read_status_list(status, counted, err));
    if (excluded)
        TRY(read_status_list(excluded, uncounted, err));

    bool has_any = false;
    for (size_t code = FIRST_STATUS; code < END_STATUS; code++) {
        if (bitmap_has(uncounted, code))
            bitmap_remove(counted, code);
        else if (!status)
            bitmap_add(counted, code);
        has_any |= bitmap_has(counted, code);
    }
    return has_any ? 0 : node_fail(node, err, "no status is left to count");
}

int costs_read(const struct node *cost, const struct node *count, struct slots *slots,
               struct costs *costs, struct error *err)
{
    if (cost)
        TRY(read_rules(cost, slots, costs, err));
    if (!count)
        return 0;
    costs->counted = bitmap_new(END_STATUS);
    return read_count(count, costs->counted, err);
}

void costs_clear(struct costs *costs)
{
    for (size_t i = 0; i < costs->count; i++)
        match_clear(&costs->rules[i].match);
    free(costs->rules);
    free(costs->counted);
}

const struct cost_rule *costs_find(const struct costs *costs, const struct values *values,
                                   size_t reading)
{
    static const struct cost_rule otherwise = {.units = 1, .slot = NO_SLOT};

    for (const struct cost_rule *rule = costs->rules; rule < costs->rules + costs->count; rule++)
        if ((rule->match.count == 0 || (match_holds(&rule->match, values) &&
                                        (values->other_path_count == 0 ||
                                         match_admits_path(&rule->match, values, reading)))) &&
            (rule->match.tier.count == 0 ||
             match_admits_tier(&rule->match, values->texts[SLOT_TIER])))
            return rule;
    return &otherwise;
}

struct words costs_status_words(const struct costs *costs)
{
    struct words list = {""};

    for (unsigned first = FIRST_STATUS, end; first < END_STATUS; first = end + 1) {
        for (end = first; end < END_STATUS && bitmap_has(costs->counted, end);)
            end++;
        if (end > first)
            list = words_printf("%s%s%u", list.text, *list.text ? ", " : "", first);
        if (end > first + 1)
            list = words_printf("%s-%u", list.text, end - 1);
    }
    return list;
}
