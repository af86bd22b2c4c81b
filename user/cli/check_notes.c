/* What `check` says of a policy as a whole, and the mistakes that a valid one can still hold. */
#include "cli/check.h"

static void note_interfaces(const struct packet_policy *packets, json_t *notes)
{
    for (size_t i = 0; i < packets->interface_count; i++) {
        const char *name = packets->interfaces[i].name.text;

        add_note(notes, "Filters %s in %s mode%s.", name,
                 attach_mode_names[packets->interfaces[i].mode],
                 if_nametoindex(name) ? "" : ", once this host has such an interface");
    }
    if (packets->rule_count && !packets->interface_count)
        add_note(notes, "No `interfaces`: the packet rules do nothing.");
}

static void note_list(const struct address_set *list, const char *fate, json_t *notes)
{
    if (list->entries)
        add_note(notes, "%s: %s entr%s.", fate, count_words(list->entries).text,
                 list->entries == 1 ? "y" : "ies");
}

static void note_blank_files(const struct map *files, json_t *notes)
{
    MAP_FOREACH (const struct data_file *, file, files)
        if (file->is_blank)
            add_note(notes, "%s is empty; a reload refuses it if it had addresses.", file->path);
}

static void note_customers(const struct request_policy *policy, json_t *notes)
{
    const struct customers *customers = &policy->customers;
    const char *shared =
        customers->shared ? policy->slots.names[__builtin_ctzll(customers->shared)] : "";

    for (int i = 0; i < customers->member_kinds; i++)
        add_note(notes, "Each %s has the plan of its %s; %s listed.",
                 policy->slots.names[customers->members[i].slot],
                 policy->slots.names[customers->by],
                 count_words(customers->members[i].listed.map.count).text);
    if (customers->shared)
        add_note(notes,
                 "Customers share limits by %s, but each %s has its own plan; to give the plan to "
                 "the %s, add \"account: %s\" to customers.",
                 shared, policy->slots.names[customers->by], shared, shared);
    if (customers->by != NO_SLOT)
        add_note(notes, "Customers are named by %s; %s listed, and any other is %s.",
                 policy->slots.names[customers->by], count_words(customers->count).text,
                 customers->default_tier == NO_TIER
                     ? "anonymous"
                     : tiers_show(&policy->tiers, (size_t)customers->default_tier).text);
    if (customers->file_lacks_tiers)
        add_note(notes,
                 "The customer file has no column \"tier\", so all in it have the default tier.");
    for (size_t i = 0; i < policy->count && customers->default_tier == NO_TIER; i++)
        if (policy->limits[i].override_count > 0)
            add_note(notes,
                     "With no default_tier, the overrides of %s "
                     "apply only to customers who are listed.",
                     policy->limits[i].name);
}

/* Also shows up a misspelt attribute, which no parser can tell from a new one. */
static void note_unsupplied(const struct policy *policy, json_t *notes)
{
    const struct request_policy *requests = &policy->requests;
    slot_set unsupplied = requests->slots.used & ~requests->slots.derived;

    for (size_t i = 0; i < policy->headers.count; i++)
        unsupplied &=
            ~SLOT_BIT(slots_find(&requests->slots, text_of(policy->headers.items[i].attribute)));
    for (int i = 0; i < requests->customers.column_count; i++)
        unsupplied &= ~SLOT_BIT(requests->customers.columns[i]);
    if (requests->customers.member_kinds && requests->customers.by != NO_SLOT)
        unsupplied &= ~SLOT_BIT(requests->customers.by);
    for (int slot = FIXED_SLOTS; slot < requests->slots.count; slot++)
        if (unsupplied & SLOT_BIT(slot))
            add_note(notes,
                     "Callers must pass %s themselves: \"attributes\" names no "
                     "header for it, so through /v1/auth it is always missing.",
                     requests->slots.names[slot]);
}

/* The snippets replace X-User. Credentials and standard headers are the client's by design. */
static void note_claimed_headers(const struct policy *policy, json_t *notes)
{
    for (size_t i = 0; i < policy->headers.count; i++) {
        const struct header_source *source = &policy->headers.items[i];
        int slot = slots_find(&policy->requests.slots, text_of(source->attribute));

        if (!(policy->requests.slots.secret & SLOT_BIT(slot)) &&
            strncasecmp(source->header, "X-", 2) == 0 && strcasecmp(source->header, "X-User") != 0)
            add_note(notes,
                     "A client can choose its %s by sending %s. If the site sets "
                     "that header, set it in the proxy's snippet too, like X-User.",
                     source->attribute, source->header);
    }
}

static void note_long_hold(const struct listen_policy *listen, json_t *notes)
{
    const nanos timeout_of_snippets = 500 * MILLISECOND;

    if (listen->max_hold >= timeout_of_snippets)
        add_note(notes, "The nginx and Caddy snippets serve a request after "
                        "500ms; raise their timeout above max_hold.");
}

/* Naming a tier is what makes it one, so this is where a misspelt one shows. */
static void note_tiers(const struct tiers *tiers, json_t *notes)
{
    AUTO_FREE char *names = xstrdup(tiers->items[TIER_ANONYMOUS].name);

    for (size_t i = 1; i < tiers->count; i++)
        string_append(&names, ", %s", tiers_show(tiers, i).text);
    if (tiers->count > 1)
        add_note(notes, "The tiers are: %s.", names);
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
    if (limit->key_slots & (by == NO_SLOT ? ~(slot_set)0 << SLOT_TIER : policy->customers.naming))
        return;
    if (!(limit->key_slots & SLOT_BIT(SLOT_TIER)) && !limited_alike(&policy->tiers, limit->grants))
        add_note(notes,
                 "In %s, tiers with different rates share a key and so "
                 "change each other's allowance; add tier to the key.",
                 limit->name);
    if (by != NO_SLOT && limit->override_count > 0)
        add_note(notes,
                 "In %s, a customer with an override can share a key with "
                 "others, and they change each other's allowance; add %s "
                 "to the key.",
                 limit->name, policy->slots.names[by]);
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
    add_note(notes,
             "Request limits, bans and tiers are shared through %s %s%s%s. Without an "
             "answer within %s, %s.",
             store->sentinel ? "the master named by the Sentinel at" : "Redis at",
             server_address_words(store->servers).text,
             store->server_count > 1 ? " and others" : "", store->tls.is_on ? ", over TLS" : "",
             duration_words(store->timeout).text, meanwhile[store->on_error]);
    if (store->tls.is_on && !store->tls.verifies)
        add_note(notes, "Redis's certificate is not verified.");
}

void check_note(const struct policy *policy, json_t *notes)
{
    const struct request_policy *requests = &policy->requests;

    if (policy->dry_run)
        add_note(notes, "Dry run: nothing will be refused.");
    note_interfaces(&policy->packets, notes);
    note_list(&policy->allow, "Never limited or banned", notes);
    note_list(&policy->deny, "Always refused", notes);
    check_note_denied(policy, notes);
    note_blank_files(&policy->lists.files.map, notes);
    note_store(&policy->store, notes);
    note_customers(requests, notes);
    note_tiers(&requests->tiers, notes);
    check_note_identity(policy, notes);
    note_unsupplied(policy, notes);
    note_claimed_headers(policy, notes);
    note_long_hold(&policy->listen, notes);
    check_note_matches(requests, notes);
    for (size_t i = 0; i < requests->count; i++)
        note_mixed_key(requests, &requests->limits[i], notes);
    if (requests->timezone)
        add_note(notes, "Days and months follow the calendar in %s.", requests->timezone);
}
