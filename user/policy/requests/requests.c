#include "policy/requests/requests.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/memory_limit.h"
#include "policy/customers/customer_section.h"
#include "policy/requests/grants.h"
#include "policy/syntax/ban_duration.h"

#define ZONE_DIRECTORY "/usr/share/zoneinfo/"
#define DEFAULT_LEASE (5 * MINUTE)
#define MAX_LEASE (30 * DAY)
#define DEFAULT_MEMORY ((uint64_t)256 << 20)
#define MIN_MEMORY ((uint64_t)16 << 10)
#define MAX_MEMORY ((uint64_t)64 << 30) /* the store counts its keys in 31 bits */

/* What has to wait until the tiers and customers are known. */
struct deferred_nodes {
    struct grant_nodes grants;
    const struct node *ban;
};

const struct request_limit *request_policy_find(const struct request_policy *policy,
                                                const char *name)
{
    const struct map_item *item = map_find(&policy->names, hash_stable(text_of(name)));

    return item ? &policy->limits[item->tag] : NULL;
}

struct words limit_allowance_words(const struct request_limit *limit,
                                   const struct allowance *allowance)
{
    return limit->is_in_flight ? words_printf("%s in flight", count_words(allowance->count).text)
                               : allowance_words(allowance);
}

static int read_name(const struct node *node, struct request_policy *policy,
                     struct request_limit *limit, struct error *err)
{
    TRY(node_name(node, limit->name, err));
    if (strcmp(limit->name, "ban") == 0 || strcmp(limit->name, "deny") == 0)
        return node_fail(node, err, "decisions use \"%s\" for a refused address; pick another name",
                         limit->name);
    if (request_policy_find(policy, limit->name))
        return node_fail(node, err, "an earlier limit is also named \"%s\"", limit->name);
    limit->name_hash = hash_stable(text_of(limit->name));
    limit->position = (size_t)(limit - policy->limits);
    ((struct map_item *)map_add(&policy->names, limit->name_hash))->tag = (uint32_t)limit->position;
    return 0;
}

static int read_key(const struct node *node, struct slots *slots, struct request_limit *limit,
                    struct error *err)
{
    if (!node) {
        limit->key[limit->key_count++] = SLOT_IP;
        limit->key_slots = SLOT_BIT(SLOT_IP);
        return 0;
    }
    if (node->kind == NODE_EMPTY)
        return node_fail(node, err, "a key is missing here; [] gives everyone one allowance");
    if (node_length(node) > MAX_KEY_PARTS)
        return node_fail(node, err, "a key has at most %d attributes", MAX_KEY_PARTS);
    for (size_t i = 0; i < node_length(node); i++) {
        int slot;

        TRY(slots_use(slots, node_item(node, i), &slot, err));
        if (limit->key_slots & SLOT_BIT(slot))
            return node_fail(node_item(node, i), err, "%s is in the key twice", slots->names[slot]);
        limit->key[limit->key_count++] = slot;
        limit->key_slots |= SLOT_BIT(slot);
    }
    return 0;
}

static int compare_slot_names(const void *a, const void *b, void *context)
{
    const struct slots *slots = context;

    return strcasecmp(slots->names[*(const int *)a], slots->names[*(const int *)b]);
}

static void sort_key(struct request_limit *limit, struct slots *slots)
{
    memcpy(limit->sorted_key, limit->key, sizeof limit->key);
    qsort_r(limit->sorted_key, (size_t)limit->key_count, sizeof *limit->key, compare_slot_names,
            slots);
}

/* The algorithms count in microseconds. */
static int read_span(const struct node *node, nanos most, nanos *span, struct error *err)
{
    TRY(node_duration(node, MILLISECOND, most, span, err));
    return *span % MICROSECOND ? node_fail(node, err, "a microsecond is the finest step") : 0;
}

static int collect_matched_tiers(const struct node *match, struct request_policy *policy,
                                 struct error *err)
{
    for (size_t i = 0; match && match->kind == NODE_MAP && i < match->count; i++) {
        const struct node *names = match->items[i];

        for (size_t j = 0; match_key_is_not(match->keys[i]) && j < node_length(names); j++)
            TRY(collect_matched_tiers(node_item(names, j), policy, err));
        if (slots_find(&policy->slots, text_of(match->keys[i]->text)) != SLOT_TIER)
            continue;
        for (size_t j = 0; j < node_length(names); j++)
            if (!strchr(node_item(names, j)->text, '*'))
                TRY(tiers_read(&policy->tiers, node_item(names, j), err));
    }
    return 0;
}

static int read_exempt(const struct node *node, struct request_policy *policy, struct error *err)
{
    if (node_length(node) > MAX_EXEMPT)
        return node_fail(node, err, "exempt holds at most %d matches; each can list many values",
                         MAX_EXEMPT);
    for (size_t i = 0; i < node_length(node); i++) {
        const struct node *item = node_item(node, i);

        TRY(match_read(item, &policy->slots, APPEND(policy->exempt, policy->exempt_count), err));
        if (item->count == 0)
            return node_fail(item, err, "an empty match would exempt every request");
        TRY(collect_matched_tiers(item, policy, err));
    }
    return 0;
}

/* What a limit may have beside `limit` or `in_flight`. */
struct ticket_nodes {
    const struct node *in_flight, *lease, *cost, *count;
};

static int read_tickets(const struct ticket_nodes *nodes, struct request_policy *policy,
                        struct request_limit *limit, struct grant_nodes *grants, struct error *err)
{
    const struct node *extra = grants->limit ?: grants->algorithm ?: nodes->cost ?: nodes->count;

    if (nodes->in_flight && extra)
        return node_fail(extra, err,
                         "in_flight takes no limit, algorithm, cost or count; add a second limit");
    TRY(costs_read(nodes->cost, nodes->count, &policy->slots, &limit->costs, err));
    for (size_t i = 0; i < node_length(nodes->cost); i++) {
        const struct node *rule = node_item(nodes->cost, i);

        for (size_t j = 0; rule->kind == NODE_MAP && j < rule->count; j++)
            TRY(collect_matched_tiers(rule->items[j], policy, err));
    }
    grants->limit = nodes->in_flight ?: grants->limit;
    limit->is_in_flight = nodes->in_flight;
    limit->has_ticket = limit->is_in_flight || limit->costs.counted || limit->costs.has_attribute;
    policy->has_costs |= limit->has_ticket || limit->costs.count > 0;
    if (nodes->lease && !limit->has_ticket)
        return node_fail(nodes->lease, err,
                         "a lease is for in_flight, count, or a cost from an attribute");
    limit->lease = DEFAULT_LEASE;
    return read_span(nodes->lease, MAX_LEASE, &limit->lease, err);
}

static int read_limit(const struct node *node, struct request_policy *policy,
                      struct request_limit *limit, struct deferred_nodes *deferred,
                      struct error *err)
{
    const struct node *name, *match, *key, *block, *dry_run, *meter;
    struct grant_nodes *grants = &deferred->grants;
    struct ticket_nodes tickets;

    TRY(node_fields(
        node, err, {"name", &name}, {"match", &match}, {"key", &key}, {"limit", &grants->limit},
        {"algorithm", &grants->algorithm}, {"overrides", &grants->overrides}, {"block", &block},
        {"ban", &deferred->ban}, {"dry_run", &dry_run}, {"meter", &meter}, {"cost", &tickets.cost},
        {"count", &tickets.count}, {"in_flight", &tickets.in_flight}, {"lease", &tickets.lease}));
    if (!name)
        return node_fail(node, err, "this limit needs a \"name\"");
    TRY(read_name(name, policy, limit, err));
    TRY(read_tickets(&tickets, policy, limit, grants, err));
    if (!grants->limit)
        return node_fail(node, err, "\"%s\" needs a \"limit\", such as 100/min", limit->name);
    TRY(match_read(match, &policy->slots, &limit->match, err));
    TRY(read_key(key, &policy->slots, limit, err));
    sort_key(limit, &policy->slots);
    TRY(read_span(block, MAX_DURATION, &limit->block, err));
    TRY(node_bool(dry_run, &limit->dry_run, err));
    TRY(meter_setting_read(meter, &limit->meter_setting, err));
    if (limit->is_in_flight && limit->meter_setting > METER_OFF)
        return node_fail(meter, err, "requests in flight are not used up; meter another limit");
    TRY(collect_matched_tiers(match, policy, err));
    return grants_collect_tiers(grants->limit, &policy->tiers, err);
}

static int read_ban(const struct node *node, struct request_limit *limit, struct error *err)
{
    const struct node *after, *duration;
    const char *term = "1h";

    if (!node)
        return 0;
    TRY(node_fields(node, err, {"after", &after}, {"for", &duration}));
    if (!after)
        return node_fail(node, err, "a ban needs \"after\", as in {after: 50, for: 10min}");
    TRY(node_count(after, 1, ALLOWANCE_MAX_LOG, &limit->ban_after, err));
    TRY(node_text(duration, &term, err));
    return node_locate(duration ?: node, ban_duration_parse(term, &limit->ban_for, err), err);
}

/* The C library takes any name, and silently means UTC by one that it does not know. */
static int read_timezone(const struct node *node, char **zone, struct error *err)
{
    const char *name = "UTC";
    AUTO_FREE char *content = NULL;
    size_t length;

    TRY(node_text(node, &name, err));
    if (keyword_equal(name, "UTC"))
        return 0;

    AUTO_FREE char *path = xasprintf(ZONE_DIRECTORY "%s", name);
    if (name[0] == '/' || strstr(name, "..") || file_read(path, 1 << 20, &content, &length, err) ||
        !string_after(content, "TZif"))
        return node_fail(node, err,
                         "\"%.80s\" is not a zone in " ZONE_DIRECTORY ", such as Europe/Berlin",
                         name);
    *zone = xstrdup(name);
    return 0;
}

static void build_index(struct request_policy *policy)
{
    AUTO_FREE const struct match **matches = xcalloc(policy->count, sizeof *matches);

    for (size_t i = 0; i < policy->count; i++) {
        const struct request_limit *limit = &policy->limits[i];

        matches[i] = &limit->match;
        if (limit->match.count == 0 && limit->key_count == 1 &&
            limit->key[0] == policy->customers.by && !policy->customers.member_kinds &&
            policy->prefetched_count < MAX_PREFETCHED_LIMITS)
            policy->prefetched[policy->prefetched_count++] = limit;
    }
    match_index_build(&policy->index, matches, policy->count);
}

static bool is_by_customer(const struct request_limit *limit, const struct customers *customers)
{
    slot_set fixed = SLOT_BIT(SLOT_TIER) | customers->naming;

    for (int i = 0; i < customers->column_count; i++)
        fixed |= SLOT_BIT(customers->columns[i]);
    return !(limit->key_slots & ~fixed);
}

static int read_customers(const struct node *node, struct request_policy *policy, struct error *err)
{
    AUTO_FREE slot_set *keys = xcalloc(policy->count, sizeof *keys);

    for (size_t i = 0; i < policy->count; i++)
        keys[i] = policy->limits[i].key_slots;
    TRY(customers_read(node, (struct limit_keys){keys, policy->count}, &policy->slots,
                       &policy->tiers, &policy->customers, err));
    for (size_t i = 0; i < policy->count; i++)
        policy->limits[i].is_per_customer = keys[i] & policy->customers.naming;
    return 0;
}

static int read_limits(const struct request_nodes *nodes, struct request_policy *policy,
                       struct error *err)
{
    size_t count = node_length(nodes->limits);

    if (count > MAX_LIMITS)
        return node_fail(nodes->limits, err, "a policy holds at most %d limits", MAX_LIMITS);

    AUTO_FREE struct deferred_nodes *deferred = xcalloc(count, sizeof *deferred);
    policy->limits = xcalloc(count, sizeof *policy->limits);
    policy->count = count;
    for (size_t i = 0; i < count; i++)
        TRY(read_limit(node_item(nodes->limits, i), policy, &policy->limits[i], &deferred[i], err));
    TRY(read_customers(nodes->customers, policy, err));
    TRY(memory_check_available(count * policy->tiers.count * sizeof(struct grant), err));
    for (size_t i = 0; i < count; i++) {
        TRY(grants_read(&deferred[i].grants, &policy->slots, &policy->tiers, &policy->customers,
                        &policy->limits[i], err));
        TRY(read_ban(deferred[i].ban, &policy->limits[i], err));
        policy->limits[i].is_by_customer = is_by_customer(&policy->limits[i], &policy->customers);
    }
    return 0;
}

int request_policy_read(const struct request_nodes *nodes, bool dry_run,
                        struct request_policy *policy, struct header_sources *headers,
                        struct error *err)
{
    slots_init(&policy->slots);
    tiers_init(&policy->tiers);
    policy->names = MAP_OF(struct map_item);
    policy->memory = DEFAULT_MEMORY;
    TRY(node_size(nodes->memory, MIN_MEMORY, MAX_MEMORY, &policy->memory, err));
    TRY(read_timezone(nodes->timezone, &policy->timezone, err));
    TRY(attributes_read(nodes->attributes, &policy->slots, headers, &policy->jwt, err));
    TRY(read_exempt(nodes->exempt, policy, err));
    TRY(read_limits(nodes, policy, err));
    for (size_t i = 0; i < policy->count; i++)
        policy->limits[i].dry_run |= dry_run;
    build_index(policy);
    return 0;
}

void request_policy_clear(struct request_policy *policy)
{
    for (size_t i = 0; i < policy->count; i++) {
        match_clear(&policy->limits[i].match);
        map_clear(&policy->limits[i].overrides.map);
        costs_clear(&policy->limits[i].costs);
        free(policy->limits[i].grants);
    }
    for (size_t i = 0; i < policy->exempt_count; i++)
        match_clear(&policy->exempt[i]);
    free(policy->exempt);
    free(policy->limits);
    free(policy->timezone);
    map_clear(&policy->names);
    match_index_clear(&policy->index);
    customers_clear(&policy->customers);
    tiers_clear(&policy->tiers);
    jwt_verifiers_clear(&policy->jwt);
}
