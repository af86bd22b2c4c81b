#include "policy/requests/match.h"

#include <sys/param.h>

#include "base/hash.h"
#include "base/secret.h"
#include "policy/addresses/address_lists.h"
#include "policy/requests/pattern_advice.h"

/* Up to here, comparing with each value is faster than hashing. */
enum { MAX_WALKED = 8 };
/* Each is tried in turn. */
enum { MAX_EXCLUDED = 64 };

_Static_assert((int)NAME_SIZE <= MAX_UNINDEXED, "names are searched without an index");

/* Takes each piece between stars at its first place, which never needs a second try. */
NEVER_INLINE bool has_pieces(struct text pieces, struct text value, size_t from, size_t until,
                             struct searches *searches)
{
    while (pieces.data) {
        struct text piece = text_cut(&pieces, '*');
        const char *at = searches_find(searches, value, from, piece);

        if (!at)
            return false;
        from = (size_t)(at - value.data) + piece.length;
    }
    return from <= until;
}

static inline bool pattern_matches(const struct pattern *pattern, struct text value,
                                   struct searches *searches)
{
    struct text text = pattern->text;
    size_t head = pattern->head_length, tail = pattern->tail_length;

    if (!pattern->has_wildcard)
        return text_equal(text, value);
    if (value.length < head + tail || (head && memcmp(value.data, text.data, head) != 0) ||
        (tail &&
         memcmp(value.data + value.length - tail, text.data + text.length - tail, tail) != 0))
        return false;
    return head + 1 + tail == text.length ||
           has_pieces((struct text){text.data + head + 1, text.length - head - tail - 2}, value,
                      head, value.length - tail, searches);
}

static bool condition_admits(const struct condition *condition, struct text value,
                             struct searches *searches)
{
    struct pattern_hits hits;
    bool is_narrowed = condition->index && pattern_index_find_text(condition->index, value, &hits);

    for (size_t i = 0; i < (is_narrowed ? hits.count : condition->tried); i++)
        if (pattern_matches(&condition->patterns[is_narrowed ? hits.numbers[i] : i], value,
                            searches))
            return true;
    return condition->exact.count > 0 && map_find(&condition->exact, hash_text(value, 0));
}

static bool tier_condition_admits(const struct match *match, struct text tier)
{
    if (match->tier.count == 0)
        return true;

    char name[NAME_SIZE] = "";
    lower_case(memcpy(name, tier.data, tier.length));
    return condition_admits(&match->tier, (struct text){name, tier.length}, NULL);
}

static bool holds_under(const struct match *match, const struct values *values, size_t reading);

static inline bool has_address_in(const struct condition *condition, const struct values *values)
{
    return values->present & SLOT_BIT(SLOT_IP) &&
           address_set_contains(&condition->addresses, values->address);
}

static bool condition_holds_under(const struct condition *condition, const struct values *values,
                                  size_t reading)
{
    switch (condition->slot) {
    case NO_SLOT:
        for (size_t i = 0; i < condition->excluded_count; i++)
            if (holds_under(&condition->excluded[i], values, reading))
                return false;
        return true;
    case SLOT_IP:
        return has_address_in(condition, values);
    case SLOT_PATH:
        return condition_admits(condition, values_path(values, reading), values->searches);
    default:
        return condition_admits(condition, values_get(values, condition->slot), values->searches);
    }
}

static bool holds_under(const struct match *match, const struct values *values, size_t reading)
{
    for (size_t i = 0; i < match->count; i++)
        if (!condition_holds_under(&match->conditions[i], values, reading))
            return false;
    return tier_condition_admits(match, values_get(values, SLOT_TIER));
}

bool match_admits_path(const struct match *match, const struct values *values, size_t reading)
{
    for (size_t i = 0; i < match->count; i++) {
        const struct condition *condition = &match->conditions[i];

        if ((condition->slot == SLOT_PATH || condition->slot == NO_SLOT) &&
            !condition_holds_under(condition, values, reading))
            return false;
    }
    return true;
}

/* The server has one reading, so `path` and `not` must hold under the same. */
NEVER_INLINE bool admits_any_path(const struct match *match, const struct values *values)
{
    size_t others = match->slots & SLOT_BIT(SLOT_PATH) ? values->other_path_count : 0;

    for (size_t reading = 0; reading <= others; reading++)
        if (match_admits_path(match, values, reading))
            return true;
    return false;
}

static inline bool condition_holds(const struct match *match, const struct condition *condition,
                                   const struct values *values)
{
    if (condition->slot <= SLOT_IP)
        return condition->slot == SLOT_IP ? has_address_in(condition, values)
                                          : admits_any_path(match, values);
    if (condition_admits(condition, values_get(values, condition->slot), values->searches))
        return true;
    for (size_t i = 0; i < values->other_path_count && condition->slot == SLOT_PATH; i++)
        if (condition_admits(condition, values->other_paths[i], values->searches))
            return true;
    return false;
}

bool match_holds(const struct match *match, const struct values *values)
{
    for (size_t i = 0; i < match->count; i++)
        if (!condition_holds(match, &match->conditions[i], values))
            return false;
    return true;
}

/* What the tier alone says of a match. */
enum certainty { NEVER_HOLDS, MAY_HOLD, ALWAYS_HOLDS };

static enum certainty certainty_in(const struct match *match, struct text tier)
{
    enum certainty least = tier_condition_admits(match, tier) ? ALWAYS_HOLDS : NEVER_HOLDS;

    for (size_t i = 0; i < match->count && least != NEVER_HOLDS; i++) {
        const struct condition *condition = &match->conditions[i];

        if (condition->slot != NO_SLOT)
            least = MAY_HOLD;
        for (size_t j = 0; j < condition->excluded_count; j++) {
            enum certainty opposite = ALWAYS_HOLDS - certainty_in(&condition->excluded[j], tier);

            least = MIN(least, opposite);
        }
    }
    return least;
}

bool match_admits_tier(const struct match *match, struct text tier)
{
    return certainty_in(match, tier) != NEVER_HOLDS;
}

static struct pattern *add_pattern(struct condition *condition, struct text text, bool implied)
{
    char *copy = memcpy(xcalloc(text.length + 1, 1), text.data, text.length);

    if (condition->slot == SLOT_TIER)
        lower_case(copy);

    const char *first_star = memchr(copy, '*', text.length);
    struct pattern *pattern = APPEND(condition->patterns, condition->count);
    *pattern = (struct pattern){
        .text = {copy, text.length}, .has_wildcard = first_star, .implied = implied};
    if (first_star) {
        pattern->head_length = (size_t)(first_star - copy);
        pattern->tail_length =
            (size_t)(copy + text.length - 1 - (char *)memrchr(copy, '*', text.length));
    }
    return pattern;
}

/* A network is compared as text, so a wider or narrower prefix would never match. */
static int check_network(const struct node *node, struct text written, struct error *err)
{
    char buffer[NETWORK_TEXT_SIZE];
    struct prefix prefix;

    if (prefix_parse(written, &prefix, err) < 0)
        return 0;

    struct text network = canonical_network(prefix.address, buffer);
    if (text_equal(written, network))
        return 0;
    return node_fail(node, err,
                     "a network is written like %.*s; for any other prefix, match \"ip\"",
                     TEXT_ARGS(network));
}

static int read_pattern(const struct node *node, const struct slots *slots,
                        struct condition *condition, struct error *err)
{
    const char *written = "";

    TRY(node_text(node, &written, err));

    struct text trimmed = text_trim(text_of(written));
    AUTO_FREE char *bare = xstrndup(trimmed.data, trimmed.length);
    struct pattern_advice advice = pattern_advise(condition->slot, bare);
    if (advice.is_certain)
        return node_fail(node, err, "%s", advice.text);
    if (condition->slot == SLOT_PATH && strpbrk(written, "?#"))
        return node_fail(node, err, "paths are matched without their query, so this never would");
    if (condition->slot == slots->network)
        TRY(check_network(node, trimmed, err));
    for (enum geo_field field = 0; field < GEO_FIELDS; field++)
        if (slots->geo[field].table && slots->geo[field].slot == condition->slot && *bare &&
            !strchr(bare, '*'))
            TRY(geo_read_value(node, field, &(geo_value){0}, err));

    AUTO_FREE char *buffer = xcalloc(strlen(written) + CANONICAL_SLACK, 1);
    struct text text = canonical_value(text_of(written), slots->forms[condition->slot], buffer);
    bool is_path = condition->slot == SLOT_PATH;

    if (is_path && written[0] == '*')
        text = (struct text){text.data + 1, text.length - 1};

    struct pattern *pattern = add_pattern(condition, text, false);
    pattern->advice = advice.text;
    /* Servers answer HEAD with the handler of GET. */
    if (condition->slot == SLOT_METHOD && pattern_matches(pattern, TEXT("GET"), NULL))
        add_pattern(condition, TEXT("HEAD"), true);
    /* The directory itself has lost its final slash. */
    if (is_path && text.length > 2 && memcmp(text.data + text.length - 2, "/*", 2) == 0)
        add_pattern(condition, (struct text){text.data, text.length - 2}, true);
    return 0;
}

static void index_patterns(struct condition *condition)
{
    struct anchors anchors;

    condition->index = pattern_index_new(condition->tried);
    for (size_t i = 0; i < condition->tried; i++) {
        anchors_of_pattern(condition->slot, condition->patterns[i].text, &anchors);
        pattern_index_count(condition->index, &anchors);
    }
    for (size_t i = 0; i < condition->tried; i++) {
        anchors_of_pattern(condition->slot, condition->patterns[i].text, &anchors);
        pattern_index_add(condition->index, &anchors, i);
    }
    pattern_index_finish(condition->index);
}

static void arrange_patterns(struct condition *condition)
{
    struct pattern *patterns = condition->patterns;

    for (size_t i = 0; i < condition->count; i++) {
        if (patterns[i].has_wildcard) {
            patterns[i] = EXCHANGE(patterns[condition->tried], patterns[i]);
            condition->tried++;
        }
    }
    if (condition->count - condition->tried <= MAX_WALKED)
        condition->tried = condition->count;
    if (condition->tried > MAX_WALKED)
        index_patterns(condition);
    condition->exact = MAP_OF(struct map_item);
    for (size_t i = condition->tried; i < condition->count; i++)
        map_obtain(&condition->exact, hash_text(patterns[i].text, 0));
}

static int read_condition(const struct node *node, const struct slots *slots,
                          struct condition *condition, struct error *err)
{
    if (node_length(node) == 0)
        return node_fail(node, err, "a value is missing here, so nothing would match");
    if (condition->slot == SLOT_IP)
        return address_set_read(node, LIST_MATCHES, &condition->addresses, err);
    for (size_t i = 0; i < node_length(node); i++)
        TRY(read_pattern(node_item(node, i), slots, condition, err));
    arrange_patterns(condition);
    return 0;
}

/* As an attribute, the customer's key would be shown wherever the limit is described. */
static bool is_override(const struct node *key, const struct node *value)
{
    struct rate rate;
    struct error ignored;

    return looks_secret(text_of(key->text)) && value->kind == NODE_TEXT &&
           (keyword_equal(value->text, "unlimited") ||
            rate_parse(value->text, &rate, &ignored) == 0);
}

bool match_key_is_not(const struct node *key)
{
    return strcasecmp(key->text, "not") == 0;
}

static int read_not(const struct node *node, struct slots *slots, struct match *match,
                    struct error *err)
{
    struct condition *condition = APPEND(match->conditions, match->count);

    condition->slot = NO_SLOT;
    if (node_length(node) > MAX_EXCLUDED)
        return node_fail(node, err, "not holds at most %d matches; each can list many values",
                         MAX_EXCLUDED);
    for (size_t i = 0; i < MAX(node_length(node), 1); i++) {
        const struct node *item = node_length(node) ? node_item(node, i) : node;
        struct match *excluded = APPEND(condition->excluded, condition->excluded_count);

        if (item->kind != NODE_MAP || item->count == 0)
            return node_fail(item, err, "not takes a match, as in {not: {path: /healthz}}");
        TRY(match_read(item, slots, excluded, err));
        match->slots |= excluded->slots;
    }
    return 0;
}

int match_read(const struct node *node, struct slots *slots, struct match *match, struct error *err)
{
    slot_set seen = 0;

    if (!node || node->kind == NODE_EMPTY)
        return 0;
    if (node->kind != NODE_MAP)
        return node_fail(node, err, "expected attributes and values, such as {path: /login}");
    for (size_t i = 0; i < node->count; i++) {
        int slot;

        if (match_key_is_not(node->keys[i])) {
            TRY(read_not(node->items[i], slots, match, err));
            continue;
        }
        if (is_override(node->keys[i], node->items[i]))
            return node_fail(node->keys[i], err, "a customer's own rate goes under \"overrides\"");
        TRY(slots_use(slots, node->keys[i], &slot, err));
        if (seen & SLOT_BIT(slot))
            return node_fail(node->keys[i], err, "duplicate key \"%s\"", slots->names[slot]);
        seen |= SLOT_BIT(slot);

        struct condition *condition =
            slot == SLOT_TIER ? &match->tier : APPEND(match->conditions, match->count);
        condition->slot = slot;
        TRY(read_condition(node->items[i], slots, condition, err));
    }
    match->slots |= seen;
    return 0;
}

static void condition_clear(struct condition *condition)
{
    for (size_t i = 0; i < condition->count; i++)
        free((char *)condition->patterns[i].text.data);
    free(condition->patterns);
    if (condition->index)
        pattern_index_free(condition->index);
    map_clear(&condition->exact);
    address_set_clear(&condition->addresses);
    for (size_t i = 0; i < condition->excluded_count; i++)
        match_clear(&condition->excluded[i]);
    free(condition->excluded);
}

void match_clear(struct match *match)
{
    for (size_t i = 0; i < match->count; i++)
        condition_clear(&match->conditions[i]);
    condition_clear(&match->tier);
    free(match->conditions);
}
