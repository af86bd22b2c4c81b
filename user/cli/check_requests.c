#include <inttypes.h>

#include "cli/depths.h"
#include "policy/ban_duration.h"

enum { MOST_VALUES_SHOWN = 4 };

static void write_addresses(FILE *out, const struct address_set *set)
{
    if (set->count == 1 && set->ranges[0].first == set->ranges[0].last)
        fprintf(out, "ip is %s", address_words(set->ranges[0].first).text);
    else if (set->count == 1)
        fprintf(out, "ip is from %s to %s", address_words(set->ranges[0].first).text,
                address_words(set->ranges[0].last).text);
    else
        fprintf(out, "ip is on a list of %s", count_words(set->entries).text);
}

static void write_condition(FILE *out, const struct slots *slots, const struct condition *condition)
{
    size_t written = 0;

    if (condition->slot == SLOT_IP) {
        write_addresses(out, &condition->addresses);
        return;
    }
    fprintf(out, "%s is", slots->names[condition->slot]);
    for (size_t i = 0; i < condition->count; i++) {
        const struct pattern *pattern = &condition->patterns[i];

        if (!pattern->implied && ++written <= MOST_VALUES_SHOWN)
            fprintf(out, "%s %s", written > 1 ? " or" : "",
                    pattern->text.length ? slots_show(slots, condition->slot, pattern->text).text
                                         : "missing");
    }
    if (written > MOST_VALUES_SHOWN)
        fprintf(out, " or %zu more", written - MOST_VALUES_SHOWN);
}

static void write_match(FILE *out, const struct slots *slots, const struct match *match)
{
    size_t count = match->count + (match->tier.count > 0);

    fputs(count ? "where " : "over all requests", out);
    for (size_t i = 0; i < count; i++) {
        fputs(i ? " and " : "", out);
        write_condition(out, slots, i < match->count ? &match->conditions[i] : &match->tier);
    }
}

static void write_key(FILE *out, const struct slots *slots, const struct request_limit *limit)
{
    fputs(limit->key_count ? ", each " : ", everyone together", out);
    for (int i = 0; i < limit->key_count; i++)
        fprintf(out, "%s%s", i ? " and " : "", slots->names[limit->key[i]]);
}

static void write_grant(FILE *out, const struct grant *grant)
{
    if (grant->kind == GRANT_LIMITED && grant->allowance.count == 0)
        fputs("nothing", out);
    else if (grant->kind == GRANT_LIMITED)
        fprintf(out, "%s (%s)", allowance_words(&grant->allowance).text,
                algorithm_names[grant->allowance.algorithm]);
    else
        fputs("no limit", out);
}

static void write_grants(FILE *out, const struct tiers *tiers, const struct grant *grants)
{
    const struct grant *first = NULL;
    bool alike = true;

    for (size_t i = 0; i < tiers->count; i++) {
        if (grants[i].kind == GRANT_UNMATCHED)
            continue;
        first = first ?: &grants[i];
        alike &= grants[i].kind == first->kind &&
                 allowance_equal(&grants[i].allowance, &first->allowance);
    }
    fputs(first ? " gets " : " has no limit, as no tier matches", out);
    for (size_t i = 0; i < tiers->count; i++) {
        if (grants[i].kind == GRANT_UNMATCHED || (alike && &grants[i] != first))
            continue;
        fputs(&grants[i] == first ? "" : ", ", out);
        write_grant(out, &grants[i]);
        if (!alike)
            fprintf(out, " as %s", tiers->items[i].name);
    }
}

static void write_consequences(FILE *out, const struct request_limit *limit)
{
    if (limit->override_count > 0)
        fprintf(out, "; customers with a rate of their own: %zu", limit->override_count);
    if (limit->block)
        fprintf(out, "; going over blocks it for %s", duration_words(limit->block).text);
    if (limit->ban_after)
        fprintf(out, "; %" PRIu64 " denials within the period ban the address %s", limit->ban_after,
                ban_duration_words(limit->ban_for).text);
    if (limit->dry_run)
        fputs("; dry run, so it only counts", out);
}

static json_t *describe_limit(const struct request_policy *policy,
                              const struct request_limit *limit)
{
    AUTO_FREE char *text = NULL;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));

    write_match(out, &policy->slots, &limit->match);
    write_key(out, &policy->slots, limit);
    write_grants(out, &policy->tiers, limit->grants);
    write_consequences(out, limit);
    fclose(out);
    return json_pack("{ssso}", "name", limit->name, "does", json_of_bytes(text, length));
}

static void note_customers(const struct request_policy *policy, json_t *notes)
{
    const struct customers *customers = &policy->customers;

    if (customers->by != NO_SLOT)
        json_array_append_new(
            notes,
            json_sprintf("Customers are named by %s; %s listed, and any other is %s.",
                         policy->slots.names[customers->by], count_words(customers->count).text,
                         customers->default_tier == NO_TIER
                             ? "anonymous"
                             : policy->tiers.items[customers->default_tier].name));
    if (customers->file_lacks_tiers)
        json_array_append_new(
            notes,
            json_string(
                "The customer file has no column \"tier\", so all in it have the default tier."));
    for (size_t i = 0; i < policy->count && customers->default_tier == NO_TIER; i++)
        if (policy->limits[i].override_count > 0)
            json_array_append_new(notes, json_sprintf("With no default_tier, the overrides of %s "
                                                      "apply only to customers who are listed.",
                                                      policy->limits[i].name));
}

/* Also shows up a misspelt attribute, which no parser can tell from a new one. */
static void note_unsupplied(const struct policy *policy, json_t *notes)
{
    const struct request_policy *requests = &policy->requests;
    slot_set unsupplied = requests->slots.used;

    for (size_t i = 0; i < policy->headers.count; i++)
        unsupplied &=
            ~SLOT_BIT(slots_find(&requests->slots, text_of(policy->headers.items[i].attribute)));
    for (int i = 0; i < requests->customers.column_count; i++)
        unsupplied &= ~SLOT_BIT(requests->customers.columns[i]);
    for (int slot = FIXED_SLOTS; slot < requests->slots.count; slot++)
        if (unsupplied & SLOT_BIT(slot))
            json_array_append_new(
                notes, json_sprintf("Callers must pass %s themselves: \"attributes\" names no "
                                    "header for it, so through /v1/auth it is always missing.",
                                    requests->slots.names[slot]));
}

/* Naming a tier is what makes it one, so this is where a misspelt one shows. */
static void note_tiers(const struct tiers *tiers, json_t *notes)
{
    AUTO_FREE char *names = xstrdup(tiers->items[TIER_ANONYMOUS].name);

    for (size_t i = 1; i < tiers->count; i++)
        free(EXCHANGE(names, xasprintf("%s, %s", names, tiers->items[i].name)));
    if (tiers->count > 1)
        json_array_append_new(notes, json_sprintf("The tiers are: %s.", names));
}

static bool limited_alike(const struct tiers *tiers, const struct grant *grants)
{
    const struct allowance *first = NULL;

    for (size_t i = 0; i < tiers->count; i++) {
        if (grants[i].kind != GRANT_LIMITED)
            continue;
        first = first ?: &grants[i].allowance;
        if (!allowance_equal(first, &grants[i].allowance))
            return false;
    }
    return true;
}

/* Each request from another tier would count as a change of tier. */
static void note_mixed_key(const struct request_policy *policy, const struct request_limit *limit,
                           json_t *notes)
{
    int by = policy->customers.by;

    /* Without `by`, callers give the tier, and any attribute of theirs may name the customer. */
    if (limit->key_slots & (by == NO_SLOT ? ~(slot_set)0 << SLOT_TIER : SLOT_BIT(by)))
        return;
    if (!(limit->key_slots & SLOT_BIT(SLOT_TIER)) && !limited_alike(&policy->tiers, limit->grants))
        json_array_append_new(notes,
                              json_sprintf("In %s, tiers with different rates share a key and so "
                                           "change each other's allowance; add tier to the key.",
                                           limit->name));
    if (by != NO_SLOT && limit->override_count > 0)
        json_array_append_new(
            notes, json_sprintf("In %s, a customer with an override can share a key with "
                                "others, and they change each other's allowance; add %s "
                                "to the key.",
                                limit->name, policy->slots.names[by]));
}

static void note_store(const struct store_policy *store, json_t *notes)
{
    static const char *const meanwhile[ON_ERROR_COUNT] = {
        [ON_ERROR_LOCAL] = "each machine goes on from the last usage that it saw",
        [ON_ERROR_ALLOW] = "requests are allowed",
        [ON_ERROR_DENY] = "requests are denied",
    };

    if (store->server_count == 0)
        return;
    json_array_append_new(
        notes,
        json_sprintf("Request limits, bans and tiers are shared through %s %s%s%s. Without an "
                     "answer within %s, %s.",
                     store->sentinel ? "the master named by the Sentinel at" : "Redis at",
                     server_address_words(store->servers).text,
                     store->server_count > 1 ? " and others" : "",
                     store->tls.is_on ? ", over TLS" : "", duration_words(store->timeout).text,
                     meanwhile[store->on_error]));
    if (store->tls.is_on && !store->tls.verifies)
        json_array_append_new(notes, json_string("Redis's certificate is not verified."));
}

void check_describe_requests(const struct policy *policy, json_t *rules, json_t *notes)
{
    const struct request_policy *requests = &policy->requests;

    for (size_t i = 0; i < requests->count; i++)
        json_array_append_new(rules, describe_limit(requests, &requests->limits[i]));
    note_store(&policy->store, notes);
    note_customers(requests, notes);
    note_tiers(&requests->tiers, notes);
    note_unsupplied(policy, notes);
    for (size_t i = 0; i < requests->count; i++)
        note_mixed_key(requests, &requests->limits[i], notes);
    if (requests->timezone)
        json_array_append_new(
            notes, json_sprintf("Days and months follow the calendar in %s.", requests->timezone));
}
