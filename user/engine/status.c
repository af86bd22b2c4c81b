#include "engine/status.h"

#include "engine/identity_report.h"
#include "engine/internal.h"

static json_t *limit_json(const char *name, bool dry_run, const struct limit_counters *counters)
{
    json_t *limit = json_pack("{sssb}", "name", name, "dry_run", dry_run);

    json_set_count(limit, "allowed", counters->allowed);
    json_set_count(limit, "denied", counters->denied);
    json_set_count(limit, "would_deny", counters->would_deny);
    json_set_count(limit, "missing_key", counters->missing_key);
    json_set_count(limit, "bans", counters->bans);
    json_set_count(limit, "refunded", counters->refunded);
    json_set_count(limit, "charged_late", counters->charged_late);
    return limit;
}

static json_t *limits_json(const struct engine *engine)
{
    const struct request_policy *policy = &engine->policy->requests;
    json_t *limits = json_array();

    for (size_t i = 0; i < policy->count; i++)
        json_array_append_new(limits, limit_json(policy->limits[i].name, policy->limits[i].dry_run,
                                                 &engine->counters.limits[i]));
    return limits;
}

static json_t *decisions_json(const struct engine *engine)
{
    const struct engine_counters *counters = &engine->counters;
    json_t *decisions =
        json_pack("{so}", "throttle",
                  limit_json("CL.THROTTLE", engine->policy->dry_run, &counters->throttle));

    json_set_count(decisions, "allowed", counters->allowed);
    json_set_count(decisions, "denied", counters->denied);
    json_set_count(decisions, "would_deny", counters->would_deny);
    json_set_count(decisions, "by_deny_list", counters->by_deny_list);
    json_set_count(decisions, "by_ban", counters->by_ban);
    json_set_count(decisions, "dry_by_deny_list", counters->dry_by_deny_list);
    json_set_count(decisions, "dry_by_ban", counters->dry_by_ban);
    return decisions;
}

static json_t *tickets_json(const struct engine_counters *counters)
{
    json_t *tickets = json_object();

    json_set_count(tickets, "issued", counters->tickets.issued);
    json_set_count(tickets, "settled", counters->tickets.settled);
    json_set_count(tickets, "repeated", counters->tickets.repeated);
    json_set_count(tickets, "refused", counters->tickets.refused);
    return tickets;
}

static json_t *customers_json(const struct engine *engine)
{
    const struct tier_changes *changes = &engine->customers.tiers;
    json_t *customers = json_object();

    json_set_count(customers, "listed", engine->policy->requests.customers.count);
    json_set_count(customers, "members", engine->policy->requests.customers.member_count);
    json_set_count(customers, "set_by_command", engine->customers.records.count);
    json_set_count(customers, "tier_changes", changes->changes.map.count);
    json_set_count(customers, "tier_changes_ignored", tier_changes_ignored(changes));
    return customers;
}

static json_t *store_json(const struct engine *engine)
{
    const struct entries *entries = &engine->memory.entries;
    json_t *store = json_pack("{ss}", "kind", "memory");

    json_set_count(store, "keys", entries->map.count);
    json_set_count(store, "bytes", entries_bytes(entries));
    json_set_count(store, "max_bytes", entries->budget);
    json_set_count(store, "evictions", entries->evictions);
    return store;
}

void engine_status(const struct engine *engine, json_t *status)
{
    json_object_set_new(status, "requests", limits_json(engine));
    json_object_set_new(status, "decisions", decisions_json(engine));
    json_object_set_new(status, "tickets", tickets_json(&engine->counters));
    json_object_set_new(status, "customers", customers_json(engine));
    json_set_count(status, "bans", engine->bans.map.count - engine->bans.suspended);
    json_object_set_new(status, "store", store_json(engine));
    identity_status(engine->policy, &engine->jwt_cache, status);
}
