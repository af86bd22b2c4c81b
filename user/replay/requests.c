/* Replays a log or a trace through an engine of its own. */
#include <inttypes.h>
#include <sys/param.h>

#include "engine/decision_json.h"
#include "engine/engine.h"
#include "engine/manage.h"
#include "engine/status.h"
#include "logs/reader.h"
#include "logs/wanted.h"
#include "replay/endings.h"
#include "replay/reorder.h"
#include "replay/replay.h"
#include "replay/report.h"

/* The report's rules after the policy's own. */
enum { RULE_DENY, RULE_BAN, ADDRESS_RULES };

/* After so many, the input is of some other kind, and may have no end. */
enum { MAX_UNREADABLE_AT_FIRST = 100000 };

struct replay {
    struct engine *engine;
    struct engine_context *context;
    const struct plan *plan; /* of the last line */
    struct report *report;
    enum replay_each each;
    struct file_clock clock;
    struct log_reader *reader;
    struct record record;
    bool has_in_flight;
    struct reorder reorder;
    struct queue endings;
    const struct limit_check *check; /* whose key name_key gives */
    uint64_t line, total, refused, would_refuse, unreadable, named;
    json_t *first_unreadable;
};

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
    const struct replay *replay = context;
    struct key key = plan_key(replay->plan, replay->check);

    return with_peer_name(key_words(&key), &replay->record);
}

static struct words name_address(const void *context)
{
    const struct replay *replay = context;
    struct prefix client = client_prefix(replay->plan->requests[0].address);

    return with_peer_name(words_printf("ip=%s", prefix_words(client).text), &replay->record);
}

static void report_address(struct replay *replay, const struct planned_request *request)
{
    size_t rule = request->admission == ADMISSION_BANNED ? RULE_BAN : RULE_DENY;
    struct report_event event = {
        .client = key_hash_address(request->address, &engine_memory(replay->engine)->store),
        .refused = true,
        .name = name_address,
        .context = replay};

    report_count(replay->report, engine_policy(replay->engine)->requests.count + rule, &event);
}

static uint64_t client_of(const struct plan *plan, const struct limit_check *check)
{
    const struct charge *charge = plan_charge(plan, check);

    return charge ? charge->id : key_id(check->limit, plan_key_hash(plan, check));
}

/* The report's tables are larger than the processor's cache. They load while the engine decides. */
static void prefetch_report(struct replay *replay, struct request *request)
{
    engine_prefetch(replay->context, &request, 1, replay->clock.moment.now);

    const struct plan *plan = request->plan;
    for (size_t i = 0; plan && i < plan->check_count; i++)
        report_prefetch(replay->report,
                        (size_t)(plan->checks[i].limit - plan->policy->requests.limits),
                        client_of(plan, &plan->checks[i]));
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

static void report_plan(struct replay *replay, const struct plan *plan)
{
    const struct planned_request *request = &plan->requests[0];

    replay->plan = plan;
    if (request->admission == ADMISSION_BANNED || request->admission == ADMISSION_DENIED)
        report_address(replay, request);
    for (size_t i = 0; i < plan->check_count; i++) {
        const struct limit_check *check = &plan->checks[i];
        const struct charge *charge = plan_charge(plan, check);
        struct report_event event = {.client = client_of(plan, check),
                                     .time = plan->transaction.moment.now,
                                     .amount = amount_of(&replay->record, plan, check),
                                     .refused = charge && !charge->outcome.fits &&
                                                !plan->transaction.only_looks,
                                     .name = name_key,
                                     .context = replay};

        replay->check = check;
        report_count(replay->report, (size_t)(check->limit - plan->policy->requests.limits),
                     &event);
    }
}

static void print_words(const struct replay *replay, const struct decision *decision)
{
    printf("line %" PRIu64 " at +%.3fs: %s", replay->line,
           seconds_of(replay->clock.moment.now - replay->clock.first),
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

static void print_decision(const struct replay *replay, const struct decision *decision)
{
    char json[DECISION_JSON_MAX];

    if (replay->each == EACH_TEXT)
        print_words(replay, decision);
    if (replay->each == EACH_JSON) {
        fwrite_unlocked(json, 1, decision_json(decision, json), stdout);
        putchar_unlocked('\n');
    }
}

static int decide(struct replay *replay, struct error *err)
{
    struct engine *engine = replay->engine;
    struct record *record = &replay->record;
    struct decision decision;
    struct request_batch batch = {.requests = &record->request, .count = 1, .decisions = &decision};

    record_add_client(record, &engine_policy(engine)->trusted_proxies);
    TRY(file_clock_advance(&replay->clock, record->time, record->max_lateness, err));
    if (replay->endings.count > 0)
        endings_settle(&replay->endings, replay->context, replay->clock.moment.now);
    engine_timeline(engine)->moment = replay->clock.moment;
    prefetch_report(replay, &record->request);
    TRY(engine_decide(replay->context, &batch, replay->clock.moment.now, err));
    replay->total++;
    replay->named += record->peer_name.length > 0;
    replay->refused += !decision.allowed;
    replay->would_refuse += decision.dry_run_rule != NULL;
    if (record->request.cost > 0)
        report_plan(replay, batch.plan);
    struct text ticket = EXCHANGE(decision.ticket, TEXT(""));
    print_decision(replay, &decision);
    if (ticket.length > 0)
        endings_add(&replay->endings, replay->context, ticket, record, replay->clock.moment.now);
    return 0;
}

/* The start of the line, up to where a secret might be. */
static json_t *excerpt(struct text line, const struct slots *slots)
{
    AUTO_FREE char *text = xstrndup(line.data, MIN(line.length, MAX_EXCERPT));
    size_t length = strcspn(text, "?");

    for (int slot = 0; slot < slots->count; slot++) {
        const char *name = (slots->secret | slots->claims) & SLOT_BIT(slot)
                               ? strcasestr(text, slots->names[slot])
                               : NULL;

        if (name && (size_t)(name - text) + slots->lengths[slot] < length)
            length = (size_t)(name - text) + slots->lengths[slot];
    }

    return json_printf("%.*s%s", (int)length, text, length < line.length ? "..." : "");
}

static void count_unreadable(struct replay *replay, struct source_line line, const char *cause)
{
    if (replay->unreadable++ == 0)
        replay->first_unreadable = json_pack(
            "{sIsoso}", "line", (json_int_t)line.number, "cause",
            json_of_bytes(cause, strlen(cause)), "text",
            excerpt(text_trim(line.text), &engine_policy(replay->engine)->requests.slots));
}

static void replay_record(struct replay *replay, struct source_line line)
{
    struct error cause;

    replay->line = line.number;
    if (decide(replay, &cause) < 0)
        count_unreadable(replay, line, cause.text);
}

static void replay_held(struct replay *replay, bool is_last)
{
    struct source_line line;

    while (reorder_take(&replay->reorder, is_last, &replay->record, &line))
        replay_record(replay, line);
}

static void replay_line(struct replay *replay, struct source_line line)
{
    struct record to_hold, *record = replay->has_in_flight ? &to_hold : &replay->record;
    struct error cause;
    int found = log_reader_read(replay->reader, line.text, record, &cause);

    if (found < 0) {
        count_unreadable(replay, line, cause.text);
    } else if (found > 0 && !replay->has_in_flight) {
        replay_record(replay, line);
    } else if (found > 0) {
        if (reorder_is_step(&replay->reorder, record))
            replay_held(replay, true);
        reorder_add(&replay->reorder, record, line);
        replay_held(replay, false);
    }
}

static int replay_lines(struct replay *replay, struct input *input, struct error *err)
{
    struct text line;
    int found;

    while ((found = input_line(input, &line, err)) > 0) {
        replay_line(replay, (struct source_line){input->line, line});
        if (replay->unreadable >= MAX_UNREADABLE_AT_FIRST && replay->total == 0 &&
            replay->reorder.queue.count == 0)
            break;
    }
    replay_held(replay, true);
    return found;
}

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

static json_t *result_of(const struct replay *replay)
{
    struct engine *engine = replay->engine;
    json_t *result = json_pack("{ss}", "unit", "requests"), *rules = report_json(replay->report);
    AUTO_JSON *status = json_object();

    for (size_t i = 0; i < engine_policy(engine)->requests.count; i++) {
        json_t *rule = json_array_get(rules, i);

        json_object_set_new(rule, "dry_run",
                            json_boolean(engine_policy(engine)->requests.limits[i].dry_run));
        json_set_count(rule, "missing_key", engine_counters(engine)->limits[i].missing_key);
        json_set_count(rule, "bans", engine_counters(engine)->limits[i].bans);
    }
    engine_status(engine, status);
    if (json_object_get(status, "jwt"))
        json_object_set(result, "jwt", json_object_get(status, "jwt"));
    json_set_count(result, "total", replay->total);
    json_set_count(result, "allowed", replay->total - replay->refused);
    json_set_count(result, "refused", replay->refused);
    json_set_count(result, "would_refuse", replay->would_refuse);
    replay_describe_time(&replay->clock, result);
    json_set_count(result, "evictions", engine_memory(engine)->entries.evictions);
    json_set_count(result, "unreadable", replay->unreadable);
    json_object_set(result, "first_unreadable", replay->first_unreadable ?: json_null());
    json_set_count(result, "named", replay->named);
    json_object_set_new(result, "lacking",
                        replay->total ? log_reader_lacking(replay->reader) : json_array());
    json_object_set_new(result, "rules", rules);
    return result;
}

/* With its whole key. */
static bool has_met_a_limit(const struct replay *replay)
{
    for (size_t i = 0; i < engine_policy(replay->engine)->requests.count; i++) {
        const struct limit_counters *limit = &engine_counters(replay->engine)->limits[i];

        if (limit->allowed + limit->denied + limit->would_deny > limit->missing_key)
            return true;
    }
    return false;
}

static void replay_clear(struct replay *replay)
{
    json_decref(replay->first_unreadable);
    log_reader_free(replay->reader);
    reorder_clear(&replay->reorder);
    queue_clear(&replay->endings);
    report_free(replay->report);
    engine_context_free(replay->context);
    engine_free(replay->engine);
}

int replay_requests(struct policy *policy, struct input *input, enum replay_each each,
                    json_t **result, struct error *err)
{
    AUTO_JSON *wanted = wanted_by(policy);
    CLEANUP(replay_clear)
    struct replay replay = {.engine = engine_new(policy),
                            .report = report_for(&policy->requests),
                            .reader = log_reader_new(wanted),
                            .has_in_flight = json_flag_at(wanted, "duration"),
                            .each = each};

    replay.context = engine_context_new(replay.engine);
    /* Nothing is stored, and the same file should give the same report. */
    memset(engine_memory(replay.engine)->store.seed, 0, STORE_SEED_BYTES);
    TRY(replay_lines(&replay, input, err));
    if (replay.total == 0 && replay.unreadable > 0)
        return fail(err, -EINVAL, "no line %s %s can be read; line %" PRIu64 ": %s: %s",
                    input->has_ended ? "of" : "at the start of", input->name,
                    json_count_at(replay.first_unreadable, "line"),
                    json_text_at(replay.first_unreadable, "cause"),
                    json_text_at(replay.first_unreadable, "text"));
    if (replay.total > 0 && log_reader_found_nothing(replay.reader) && !has_met_a_limit(&replay))
        return fail(err, -EINVAL,
                    "no line of %s has a client's address or an attribute that the policy uses; "
                    "name its members \"ip\", \"path\" and so on",
                    input->name);
    *result = result_of(&replay);
    return 0;
}
