#include "watch/metrics.h"

#include "base/text.h"
#include "engine/manage.h"
#include "policy/jwt/token.h"
#include "policy/packets/packets.h"

struct metric;

/* What is being written, and from what. */
struct page {
    struct buffer *out;
    const struct engine *engine;
    const struct metric *metric;
    const json_t *item;
};

typedef void metric_writer(const struct page *page);

struct metric {
    const char *name; /* after "rateweir_"; a counter's ends in "_total" */
    const char *help;
    const char *from;   /* a member of the status, an object or an array of them; NULL for itself */
    const char *value;  /* a member of that: a number, a flag, or an array to count; NULL for 1 */
    const char *labels; /* "label=member,..." */
    metric_writer *write;
    enum tier_count tier_count; /* for write_tiers */
};

static metric_writer write_jwt_causes;
static metric_writer write_reasons, write_ranks, write_auto_rates, write_tiers, write_histogram;

#define RULE "rule=name"
#define DRY_RULE "rule=name,dry_run=dry_run"
#define LIMIT "limit=name"
#define BY_TIER(count) .write = write_tiers, .tier_count = (count)

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
static const struct metric metrics[] = {
    {"build_info", "The version that is running.", NULL, NULL, "version=version"},
    {"policy_info", "The SHA-256 of the policy in force.", NULL, NULL, "digest=digest"},
    {"policy_last_reload_successful", "Whether the last reload, if any, was taken.", "reloads",
     "last_succeeded"},
    {"policy_reloads_refused_total", "Reloads that were refused.", "reloads", "refused"},
    {"policy_last_refusal_timestamp_seconds", "When a reload was last refused, or 0.", "reloads",
     "last_refused_at"},
    {"policy_dry_run", "Whether the whole policy only counts refusals.", NULL, "dry_run"},

    {"interface_attached", "Whether the packet filter is on an interface.", "interfaces",
     "attached", "interface=name"},
    {"interface_info", "The mode that the packet filter really got.", "interfaces", NULL,
     "interface=name,mode=mode"},
    {"packets_passed_total", "Packets within their limits.", "packets", "passed", RULE},
    {"packets_passed_bytes_total", "Bytes of the packets within their limits.", "packets",
     "passed_bytes", RULE},
    {"packets_dropped_total", "Packets dropped, or in a dry run only counted.", "packets",
     "dropped_by", DRY_RULE, write_reasons},
    {"packets_dropped_bytes_total", "Bytes dropped, or in a dry run only counted.", "packets",
     "dropped_bytes_by", DRY_RULE, write_reasons},
    {"packets_challenged_total", "Dropped packets that were answered with a challenge.", "packets",
     "challenged", RULE},
    {"packets_proofs_total", "Connections and sources let in on a proof.", "packets", "proofs",
     RULE},
    {"packets_shed_total", "Packets dropped by shared limits, by their rank.", "packets",
     "shed_by_rank", DRY_RULE, write_ranks},
    {"packets_auto_rate", "Packets a second to which `total: auto` holds a port.", "packets",
     "auto", RULE, write_auto_rates},
    {"attack_running", "Whether the host is under attack.", "attacks", "running"},
    {"attacks_total", "Attacks that have started.", "attacks", "started"},
    {"attack_packets_total", "Packets of attacks, estimated from samples.", "attacks", "packets"},
    {"attack_passed_packets_total", "Those of them that got through.", "attacks", "passed_packets"},
    {"attack_hook_failures_total", "Runs of the attack hook that failed.", "attacks",
     "hook_failures"},
    {"table_entries", "Buckets in use in the packet filter's table.", "table", "used"},
    {"table_capacity_entries", "Buckets that the table has room for.", "table", "capacity"},
    {"table_evictions_total", "Buckets pushed out by newcomers.", "table", "evictions"},
    {"table_costly_evictions_total", "Evicted buckets that were limited or long-standing.", "table",
     "costly_evictions"},

    {"requests_allowed_total", "Requests that went ahead.", "decisions", "allowed"},
    {"requests_denied_total", "Requests that were refused.", "decisions", "denied"},
    {"requests_would_deny_total", "Requests that went ahead only thanks to a dry run.", "decisions",
     "would_deny"},
    {"requests_deny_listed_total", "Requests from addresses in the deny list.", "decisions",
     "by_deny_list"},
    {"requests_banned_total", "Requests from banned addresses.", "decisions", "by_ban"},
    {"limit_allowed_total", "Requests that matched a limit and went ahead.", "requests", "allowed",
     LIMIT},
    {"limit_denied_total", "Requests that a limit refused.", "requests", "denied", LIMIT},
    {"limit_would_deny_total", "Requests that a limit in a dry run would have refused.", "requests",
     "would_deny", LIMIT},
    {"limit_missing_key_total", "Requests that lacked a key attribute and shared an allowance.",
     "requests", "missing_key", LIMIT},
    {"limit_bans_total", "Bans that a limit made, or in a dry run would have.", "requests", "bans",
     LIMIT},
    {"limit_refunded_total", "Units that settlements returned.", "requests", "refunded", LIMIT},
    {"limit_charged_late_total", "Units that settlements added.", "requests", "charged_late",
     LIMIT},
    {"tickets_issued_total", "Allowed requests that are to be settled.", "tickets", "issued"},
    {"tickets_settled_total", "Tickets that this daemon settled.", "tickets", "settled"},
    {"tickets_repeated_total", "Tickets that came again or too late.", "tickets", "repeated"},
    {"tickets_refused_total", "Tickets that could not be verified.", "tickets", "refused"},
    {"tier_allowed_total", "A tier's requests that matched a limit and went ahead.",
     BY_TIER(COUNT_ALLOWED)},
    {"tier_denied_total", "A tier's requests that a limit refused.", BY_TIER(COUNT_DENIED)},
    {"tier_would_deny_total", "A tier's requests that a limit in a dry run would have refused.",
     BY_TIER(COUNT_WOULD_DENY)},
    {"decision_duration_seconds", "From reading a request to its decision; sampled under load.",
     "latency", NULL, NULL, write_histogram},

    {"jwt_valid_total", "Requests whose JWT held.", "jwt", "valid"},
    {"jwt_refused_total", "Requests that were anonymous because their JWT did not hold.", "jwt",
     "refused_by", NULL, write_jwt_causes},
    {"jwt_verifications_total", "JWTs that were not found in the cache.", "jwt", "verifications"},
    {"jwt_cached", "Verified JWTs in the cache.", "jwt", "cached"},
    {"jwt_evictions_total", "Verified JWTs pushed out of a full cache.", "jwt", "evictions"},
    {"geo_built_seconds", "When a geo database was made, since the epoch.", "geo", "built",
     "database=name"},

    {"bans", "Addresses and prefixes that are banned.", NULL, "bans"},
    {"store_info", "Where usage is kept.", "store", NULL, "kind=kind"},
    {"store_degraded", "Whether decisions are being made without Redis.", "store", "degraded"},
    {"store_errors_total", "Calls to Redis that failed.", "store", "errors"},
    {"store_fallbacks_total", "Decisions that were made without Redis.", "store", "fallbacks"},
    {"store_problems", "Faults of the store, which `rateweir status` names.", "store", "problems"},
    {"store_keys", "Request keys in this daemon's memory.", "store", "keys"},
    {"store_bytes", "Memory that the request keys take.", "store", "bytes"},
    {"store_capacity_bytes", "Memory that the request keys may take.", "store", "max_bytes"},
    {"store_evictions_total", "Request keys evicted for lack of memory.", "store", "evictions"},
    {"meter_bytes", "Size of the record of usage for invoices.", "meter", "bytes"},
    {"meter_capacity_bytes", "Size past which that record takes only listed customers.", "meter",
     "max_bytes"},
    {"meter_dropped_total", "Units of usage that had no room in that record.", "meter", "dropped"},

    {"customers_listed", "Customers that the policy lists.", "customers", "listed"},
    {"customers_set", "Customers and members that commands have added or changed.", "customers",
     "set_by_command"},
    {"api_done_total", "Calls to the admin API that succeeded.", "api", "done"},
    {"api_refused_total", "Calls to the admin API that were the caller's mistake.", "api",
     "refused"},
    {"api_unauthorized_total", "Calls to the admin API that lacked its token.", "api",
     "unauthorized"},
    {"api_failed_total", "Calls to the admin API that the disk or Redis failed.", "api", "failed"},

    {"connections", "Connections that are open, on all listeners.", "connections", "open"},
    {"connections_capacity", "Connections that there is room for.", "connections", "capacity"},
    {"connections_evicted_total", "Connections closed to make room.", "connections", "evicted"},
    {"tls_failed_handshakes_total", "TLS handshakes that failed.", "connections",
     "failed_handshakes"},
    {"unauthorized_total", "Requests for decisions that lacked the right token.", "connections",
     "unauthorized"},
};

static void begin_sample(const struct page *page, const char *suffix)
{
    buffer_add_string(page->out, "rateweir_");
    buffer_add_string(page->out, page->metric->name);
    buffer_add_string(page->out, suffix);
}

static bool has_labels(const struct buffer *out)
{
    return out->data[out->length - 1] == '"';
}

static void add_label(struct buffer *out, struct text name, const char *value)
{
    buffer_add(out, has_labels(out) ? "," : "{", 1);
    buffer_add(out, name.data, name.length);
    buffer_add_string(out, "=\"");
    for (size_t plain; value[plain = strcspn(value, "\\\"\n")]; value += plain + 1) {
        buffer_add(out, value, plain);
        buffer_add(out, (char[]){'\\', value[plain] == '\n' ? 'n' : value[plain]}, 2);
    }
    buffer_add_string(out, value);
    buffer_add_string(out, "\"");
}

static void add_own_labels(const struct page *page)
{
    const char *labels = page->metric->labels;

    for (struct text rest = labels ? text_of(labels) : (struct text){0}; rest.data;) {
        struct text member = text_cut(&rest, ','), name = text_cut(&member, '=');
        const json_t *content = json_object_getn(page->item, member.data, member.length);

        add_label(page->out, name,
                  json_string_value(content) ?: (json_is_true(content) ? "true" : "false"));
    }
}

static void end_sample(struct buffer *out, uint64_t count)
{
    buffer_add_string(out, has_labels(out) ? "} " : " ");
    buffer_add_integer(out, (int64_t)count);
    buffer_add_string(out, "\n");
}

static void write_plain(const struct page *page)
{
    const char *member = page->metric->value;
    const json_t *value = member ? json_object_get(page->item, member) : json_true();

    if (!value)
        return;
    begin_sample(page, "");
    add_own_labels(page);
    end_sample(page->out, json_integer_value(value) + json_is_true(value) + json_array_size(value));
}

/* Zeros too: Prometheus sees no increase in a series that first appears above zero. */
static void write_each(const struct page *page, struct text label, const char *const *names,
                       size_t count)
{
    const json_t *counts = json_object_get(page->item, page->metric->value);

    for (size_t i = 0; i < count; i++) {
        begin_sample(page, "");
        add_own_labels(page);
        add_label(page->out, label, names[i]);
        end_sample(page->out, json_count_at(counts, names[i]));
    }
}

static void write_reasons(const struct page *page)
{
    write_each(page, TEXT("reason"), reason_names, REASON_PASSED);
}

static void write_jwt_causes(const struct page *page)
{
    write_each(page, TEXT("cause"), jwt_verdict_names + 1, JWT_VERDICTS - 1);
}

static void write_ranks(const struct page *page)
{
    write_each(page, TEXT("rank"), rank_names, RANKS);
}

static void write_auto_rates(const struct page *page)
{
    const json_t *limit;
    size_t i;

    json_array_foreach (json_object_get(page->item, page->metric->value), i, limit) {
        begin_sample(page, "");
        add_own_labels(page);
        add_label(page->out, TEXT("protocol"), json_text_at(limit, "protocol"));
        add_label(page->out, TEXT("port"),
                  words_printf("%u", (unsigned)json_count_at(limit, "port")).text);
        end_sample(page->out, json_count_at(limit, "rate"));
    }
}

/* There can be limits times tiers of these, which is too many to pass through the status. */
static void write_tiers(const struct page *page)
{
    const struct request_policy *policy = &engine_policy(page->engine)->requests;
    const struct tier_counters *rows = engine_counters(page->engine)->tiers;

    for (size_t i = 0; i < policy->count * policy->tiers.count; i++) {
        const uint64_t *counts = rows[i].counts;

        if (!(counts[COUNT_ALLOWED] | counts[COUNT_DENIED] | counts[COUNT_WOULD_DENY]))
            continue;
        begin_sample(page, "");
        add_label(page->out, TEXT("limit"), policy->limits[i / policy->tiers.count].name);
        add_label(page->out, TEXT("tier"), policy->tiers.items[i % policy->tiers.count].name);
        end_sample(page->out, counts[page->metric->tier_count]);
    }
}

static void write_bucket(const struct page *page, const char *bound, uint64_t count)
{
    begin_sample(page, "_bucket");
    add_label(page->out, TEXT("le"), bound);
    end_sample(page->out, count);
}

static void write_histogram(const struct page *page)
{
    uint64_t count = json_count_at(page->item, "count");
    const json_t *bucket;
    size_t i;

    json_array_foreach (json_object_get(page->item, "buckets"), i, bucket)
        write_bucket(page, words_printf("%g", json_number_at(bucket, "up_to")).text,
                     json_count_at(bucket, "count"));
    write_bucket(page, "+Inf", count);
    begin_sample(page, words_printf("_sum %.17g\n", json_number_at(page->item, "sum")).text);
    begin_sample(page, "_count");
    end_sample(page->out, count);
}

static void write_metric(struct page page, const json_t *status)
{
    const struct metric *metric = page.metric;
    const json_t *from = metric->from ? json_object_get(status, metric->from) : status;
    size_t count = json_is_object(from) ? 1 : json_array_size(from);
    const char *type = strstr(metric->name, "_total") ? "counter" : "gauge";
    AUTO_FREE char *heading =
        xasprintf("# HELP rateweir_%s %s\n# TYPE rateweir_%s %s\n", metric->name, metric->help,
                  metric->name, metric->write == write_histogram ? "histogram" : type);

    buffer_add_string(page.out, heading);
    for (size_t i = 0; i < count; i++) {
        page.item = json_array_get(from, i) ?: from;
        (metric->write ?: write_plain)(&page);
    }
}

/* What is built in joins the policy's own, in brackets, which no name in a policy has. */
static void add_builtin(json_t *list, json_t *item, const char *name)
{
    json_object_set_new(item, "name", json_sprintf("(%s)", name));
    json_array_append(list, item);
}

static void flatten(json_t *status)
{
    json_t *item;
    size_t i;

    json_array_foreach (json_object_get(status, "interfaces"), i, item)
        json_set_flag(item, "attached", json_count_at(item, "program_id"));
    json_array_foreach (json_object_get(status, "builtin"), i, item)
        add_builtin(json_object_get(status, "packets"), item, json_text_at(item, "name"));
    add_builtin(json_object_get(status, "requests"),
                json_object_get(json_object_get(status, "decisions"), "throttle"), "throttle");
}

void metrics_write(struct buffer *out, json_t *status, const struct engine *engine)
{
    flatten(status);
    for (size_t i = 0; i < COUNT_OF(metrics); i++)
        write_metric((struct page){out, engine, &metrics[i], NULL}, status);
}
