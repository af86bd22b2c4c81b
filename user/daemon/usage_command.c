/* The command that reports usage. */
#include "base/secret.h"
#include "daemon/engine_commands.h"
#include "engine/allowances.h"
#include "engine/usage_report.h"

static void on_report(void *call, int code, const struct error *err)
{
    call_release(call, code, err);
}

static void on_allowances(void *call)
{
    call_release(call, 0, NULL);
}

static int read_period(const json_t *request, struct usage_query *query, struct error *err)
{
    const char *period = json_string_at(request, "period") ?: "current";

    query->is_previous = strcmp(period, "previous") == 0;
    if (!query->is_previous && strcmp(period, "current") != 0)
        return fail(err, -EINVAL, "period: expected current or previous");
    return 0;
}

static int read_query(const json_t *request, const struct request_policy *policy,
                      struct usage_query *query, struct error *err)
{
    const json_t *size = json_object_get(request, "page_size");

    TRY(read_period(request, query, err));
    query->cursor = json_string_at(request, "cursor");
    query->limit = json_string_at(request, "limit");
    query->page_size = size ? (size_t)json_integer_value(size) : DEFAULT_PAGE_SIZE;
    if (query->page_size < 1 || query->page_size > MAX_PAGE_SIZE)
        return fail(err, -EINVAL, "page_size: expected 1 to %d", MAX_PAGE_SIZE);
    if (query->limit && !request_policy_find(policy, query->limit))
        return fail(err, -EINVAL,
                    "limit: the policy has no limit of this name; page_size sets a page's size");
    return 0;
}

/* A misspelt one would otherwise be answered with no usage at all. */
static int read_attributes(json_t *given, const struct request_policy *policy,
                           struct attribute *attributes, struct request *request, struct error *err)
{
    slot_set keyed = policy->customers.naming, seen = 0;
    int by = policy->customers.by;
    const char *name;
    json_t *value;

    for (size_t i = 0; i < policy->count; i++)
        keyed |= policy->limits[i].key_slots;
    json_object_foreach (given, name, value) {
        int slot = slots_find_among(&policy->slots, keyed & ~SLOT_BIT(SLOT_TIER), text_of(name));
        struct text text = text_trim(text_of(json_string_value(value) ?: ""));

        if (slot == NO_SLOT)
            return fail(err, -EINVAL, "%s: no limit's key has this attribute; ask like %s=NAME",
                        secret_safe_words(name).text,
                        by == NO_SLOT ? "user" : policy->slots.names[by]);
        if (text.length == 0 || seen & SLOT_BIT(slot))
            return fail(err, -EINVAL, "%s: it is empty, or given twice", name);
        if (slot == SLOT_IP && !normalise_address(text, &(ip_address){0}))
            return fail(err, -EINVAL, "ip: this is not an IPv4 or IPv6 address");
        seen |= SLOT_BIT(slot);
        attributes[request->attribute_count++] = (struct attribute){text_of(name), text};
    }
    return 0;
}

/* A customer that has been deleted is anonymous now, and still has usage to be invoiced. */
static int find_subject(struct engine *engine, json_t *given, struct subject *subject,
                        struct usage_query *query, struct error *err)
{
    const struct request_policy *policy = &engine_policy(engine)->requests;
    struct attribute attributes[MAX_SLOTS];
    struct request request = {.attributes = attributes};

    TRY(read_attributes(given, policy, attributes, &request, err));
    TRY(subject_read(subject, &request, policy, query->wall, err));
    query->among = subject->values.present;
    TRY(engine_identify(engine, &request, subject, err));
    query->among = (query->among | subject->values.present) & ~SLOT_BIT(SLOT_TIER);
    query->subject = subject;
    return 0;
}

static int check_metered(const struct request_policy *policy, const struct usage_query *query,
                         struct error *err)
{
    if (query->limit ? request_policy_find(policy, query->limit)->meter : policy->meter_count > 0)
        return 0;
    return fail(err, -EPERM, "limit: %s usage recorded; set \"meter: true\" on it",
                query->limit ? "this limit does not have its" : "no limit has its");
}

int command_usage(struct daemon *daemon, struct call *call, struct error *err)
{
    struct engine *engine = daemon->engine;
    const struct request_policy *policy = &engine_policy(engine)->requests;
    json_t *given = json_object_get(call->request, "attributes");
    CLEANUP(subject_free_cleanup) struct subject *subject = xcalloc(1, sizeof *subject);
    struct usage_query query = {.wall = engine_now(engine)};

    query.wall -= engine_timeline(engine)->moment.skew;
    TRY(read_query(call->request, policy, &query, err));
    if (json_object_size(given) > 0)
        TRY(find_subject(engine, given, subject, &query, err));
    if (!query.subject || query.is_previous)
        TRY(check_metered(policy, &query, err));
    json_set_text(call->result, "period", query.is_previous ? "previous" : "current");
    if (query.among & policy->customers.naming && !subject->has_customer)
        json_set_text(call->result, "warning", "no customer of this name has a tier now");

    int code = usage_report_start(daemon->services->meter, policy, &query, call->result, on_report,
                                  call_hold(call), err);
    if (code < 0) {
        call_release(call, code, err);
    } else if (query.subject && !query.is_previous && !query.cursor) {
        json_object_set_new(call->result, "allowances", json_array());
        allowances_describe(
            engine, subject, query.limit ? request_policy_find(policy, query.limit) : NULL,
            json_object_get(call->result, "allowances"), on_allowances, call_hold(call));
    }
    return code;
}
