#include "replay/decider.h"

#include <inttypes.h>
#include <sys/param.h>

#include "engine/decision_json.h"
#include "engine/manage.h"
#include "replay/endings.h"

/* The report's rules after the policy's own. */
enum { RULE_DENY, RULE_BAN, ADDRESS_RULES };

/* Nothing waits for a replay, so it sweeps all at once, whenever the keys have doubled. */
enum { FEWEST_SWEPT = 1 << 16 };

/* Whom an event of the report is about. */
struct client {
    const struct record *record;
    const struct plan *plan;
    const struct limit_check *check;
};

/* Each limit's clients are measured over its own period. */
static nanos window_of(const struct request_limit *limit, size_t tier_count)
{
    if (limit->is_in_flight)
        return NO_RATES;
    for (size_t tier = 0; tier < tier_count; tier++)
        if (limit->grants[tier].kind == GRANT_LIMITED && limit->grants[tier].allowance.count > 0)
            return limit->grants[tier].allowance.period;
    return MINUTE;
}

static struct report *report_for(const struct request_policy *policy)
{
    struct report *report = report_new(policy->count + ADDRESS_RULES);

    for (size_t i = 0; i < policy->count; i++)
        report_name_rule(report, i, policy->limits[i].name,
                         window_of(&policy->limits[i], policy->tiers.count));
    report_name_rule(report, policy->count + RULE_DENY, "deny", 0);
    report_name_rule(report, policy->count + RULE_BAN, "ban", 0);
    return report;
}

void decider_init(struct decider *decider, struct policy *policy, enum replay_each each)
{
    decider->engine = engine_new(policy);
    decider->policy = policy;
    decider->report = report_for(&policy->requests);
    decider->each = each;
    for (size_t i = 0; i < DECIDER_BATCH; i++)
        decider->planned[i].context = engine_context_new(decider->engine);

    struct memory_store *memory = engine_memory(decider->engine);
    /* Nothing is stored, and the same file should give the same report. */
    memset(memory->store.seed, 0, STORE_SEED_BYTES);
    memory->sweeps_above = memory->entries.budget / 2;
    decider->next_sweep = FEWEST_SWEPT;
}

void decider_clear(struct decider *decider)
{
    queue_clear(&decider->endings);
    report_free(decider->report);
    for (size_t i = 0; i < DECIDER_BATCH; i++)
        engine_context_free(decider->planned[i].context);
    engine_free(decider->engine);
}

/* Shows a client that the log names by its name, rather than by the address made up for it. */
static struct words with_peer_name(struct words words, const struct record *record)
{
    ip_address peer;

    if (record->peer_name.length == 0 || !normalise_address(record->peer, &peer))
        return words;

    struct words address = prefix_words(client_prefix(peer));
    const char *at = strstr(words.text, address.text);
    return at ? words_printf("%.*s%.*s%s", (int)(at - words.text), words.text,
                             TEXT_ARGS(record->peer_name), at + strlen(address.text))
              : words;
}

static struct words name_key(const void *context)
{
    const struct client *client = context;
    struct key key = plan_key(client->plan, client->check);

    return with_peer_name(key_words(&key), client->record);
}

static struct words name_address(const void *context)
{
    const struct client *client = context;
    struct prefix prefix = client_prefix(client->plan->requests[0].address);

    return with_peer_name(words_printf("ip=%s", prefix_words(prefix).text), client->record);
}

static void report_address(struct decider *decider, const struct client *client)
{
    const struct planned_request *request = &client->plan->requests[0];
    size_t rule = request->admission == ADMISSION_BANNED ? RULE_BAN : RULE_DENY;
    struct report_event event = {
        .client = key_hash_address(request->address, &engine_memory(decider->engine)->store),
        .refused = true,
        .name = name_address,
        .context = client};

    report_count(decider->report, decider->policy->requests.count + rule, &event);
}

static uint64_t client_of(const struct plan *plan, const struct limit_check *check)
{
    const struct charge *charge = plan_charge(plan, check);

    return charge ? charge->id : key_id(check->limit, plan_key_hash(plan, check));
}

/* Leaves `*number` alone if the ending lacks it. */
static void read_ending(const struct record *record, const char *name, uint64_t *number)
{
    struct error ignored;

    for (size_t i = 0; i < record->ending_count; i++)
        if (text_equal_folded(record->ending[i].name, text_of(name)))
            request_parse_cost(text_trim(record->ending[i].value), number, &ignored);
}

/* What the request comes to under this limit, once it is settled. */
static uint64_t amount_of(const struct record *record, const struct plan *plan,
                          const struct limit_check *check)
{
    const struct charge *charge = plan_charge(plan, check);
    uint64_t amount = record->request.cost, status = 0;

    if (!plan->has_costs || !charge)
        return amount;
    amount = charge->cost;
    if (check->cost_slot != NO_SLOT)
        read_ending(record, plan->policy->requests.slots.names[check->cost_slot], &amount);
    read_ending(record, "status", &status);
    return !status || costs_count_status(&check->limit->costs, (unsigned)status) ? amount : 0;
}

static void report_plan(struct decider *decider, const struct record *record,
                        const struct plan *plan)
{
    enum admission admission = plan->requests[0].admission;
    struct client client = {record, plan, NULL};

    if (admission == ADMISSION_BANNED || admission == ADMISSION_DENIED)
        report_address(decider, &client);
    for (size_t i = 0; i < plan->check_count; i++) {
        const struct limit_check *check = client.check = &plan->checks[i];
        const struct charge *charge = plan_charge(plan, check);
        struct report_event event = {.client = client_of(plan, check),
                                     .time = plan->transaction.moment.now,
                                     .amount = amount_of(record, plan, check),
                                     .refused = charge && !charge->outcome.fits &&
                                                !plan->transaction.only_looks,
                                     .name = name_key,
                                     .context = &client};

        report_count(decider->report, check->limit->position, &event);
    }
}

static void print_words(const struct decider *decider, const struct planned_line *planned,
                        const struct decision *decision)
{
    printf("line %" PRIu64 " at +%.3fs: %s", planned->line.number,
           seconds_of(planned->moment.now - decider->clock.first),
           decision->allowed ? "allowed" : "refused");
    if (!decision->allowed)
        printf(" by %s", decision->rule);
    else if (decision->has_limit)
        printf(", %" PRIu64 " left in %s", decision->remaining, decision->rule);
    if (!decision->allowed && decision->retry_after != NEVER)
        printf(", retry after %.3fs", seconds_of(decision->retry_after));
    if (decision->delay > 0)
        printf(", delayed by %.3fs", seconds_of(decision->delay));
    if (decision->dry_run_rule)
        printf(", but %s would refuse it", decision->dry_run_rule);
    putchar('\n');
}

static void print_decision(const struct decider *decider, const struct planned_line *planned,
                           const struct decision *decision)
{
    char json[DECISION_JSON_MAX];

    if (decider->each == EACH_TEXT)
        print_words(decider, planned, decision);
    if (decider->each == EACH_JSON) {
        fwrite_unlocked(json, 1, decision_json(decision, json), stdout);
        putchar_unlocked('\n');
    }
}

static int decide(struct decider *decider, struct planned_line *planned, struct error *err)
{
    const struct record *record = &planned->record;
    nanos now = planned->moment.now;
    struct decision decision;
    struct request_batch batch = {.requests = &record->request, .count = 1, .decisions = &decision};

    if (decider->endings.count > 0)
        endings_settle(&decider->endings, planned->context, now);
    engine_timeline(decider->engine)->moment = planned->moment;
    TRY(engine_decide(planned->context, &batch, now, err));
    decider->total++;
    decider->named += record->peer_name.length > 0;
    decider->refused += !decision.allowed;
    decider->would_refuse += decision.dry_run_rule != NULL;
    if (record->request.cost > 0)
        report_plan(decider, record, batch.plan);

    struct text ticket = EXCHANGE(decision.ticket, TEXT(""));
    print_decision(decider, planned, &decision);
    if (ticket.length > 0)
        endings_add(&decider->endings, planned->context, ticket, record, now);
    return 0;
}

void decider_flush(struct decider *decider)
{
    const struct map *usage = &engine_memory(decider->engine)->entries.map;
    struct planned_line *end = decider->planned + EXCHANGE(decider->count, 0);
    struct error cause;

    for (const struct planned_line *planned = decider->planned; planned < end; planned++) {
        const struct plan *plan = planned->record.request.plan;

        for (size_t i = 0; plan && i < plan->transaction.count; i++)
            map_prefetch_item(usage, plan->transaction.charges[i].id);
    }
    for (struct planned_line *planned = decider->planned; planned < end; planned++)
        if (decide(decider, planned, &cause) < 0)
            decider->reject(decider, planned->line, cause.text);
    if (usage->count >= decider->next_sweep) {
        entries_sweep_all(&engine_memory(decider->engine)->entries, decider->clock.moment.now);
        decider->next_sweep = MAX(2 * (size_t)usage->count, FEWEST_SWEPT);
    }
}

void decider_add(struct decider *decider, struct source_line line)
{
    const struct map *usage = &engine_memory(decider->engine)->entries.map;
    struct planned_line *planned = &decider->planned[decider->count];
    struct record *record = &planned->record;
    struct error cause;

    if (file_clock_advance(&decider->clock, record->time, record->max_lateness, &cause) < 0) {
        decider->reject(decider, line, cause.text);
        return;
    }
    planned->line = line;
    engine_timeline(decider->engine)->moment = planned->moment = decider->clock.moment;
    record_add_client(record, &decider->policy->trusted_proxies);
    engine_plan(planned->context, &record->request, planned->moment.now);

    const struct plan *plan = record->request.plan;
    for (size_t i = 0; plan && i < plan->check_count; i++) {
        uint64_t client = client_of(plan, &plan->checks[i]);

        map_prefetch_bucket(usage, client);
        report_prefetch(decider->report, plan->checks[i].limit->position, client);
    }
    if (++decider->count == DECIDER_BATCH)
        decider_flush(decider);
}
