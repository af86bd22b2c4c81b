/* Replays the lines of a log or a trace. */
#include <inttypes.h>
#include <sys/param.h>

#include "engine/manage.h"
#include "engine/status.h"
#include "logs/reader.h"
#include "logs/wanted.h"
#include "replay/decider.h"

/* After so many, the input is of some other kind, and may have no end. */
enum { MAX_UNREADABLE_AT_FIRST = 100000 };

struct replay {
    struct decider decider; /* first, so that it leads to the replay */
    struct log_reader *reader;
    bool has_in_flight;
    struct reorder reorder;
    uint64_t unreadable, first_unreadable_line;
    json_t *first_unreadable;
};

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

/* The decider finds a bad line only after later ones have been read. */
static void count_unreadable(struct decider *decider, struct source_line line, const char *cause)
{
    struct replay *replay = (struct replay *)decider;

    if (replay->unreadable++ > 0 && line.number > replay->first_unreadable_line)
        return;
    replay->first_unreadable_line = line.number;
    json_decref(replay->first_unreadable);
    replay->first_unreadable =
        json_pack("{sIsoso}", "line", (json_int_t)line.number, "cause", json_of_string(cause),
                  "text", excerpt(text_trim(line.text), &decider->policy->requests.slots));
}

static void replay_held(struct replay *replay, bool is_last)
{
    struct source_line line;

    while (reorder_take(&replay->reorder, is_last, decider_room(&replay->decider), &line)) {
        decider_add(&replay->decider, line);
        decider_flush(&replay->decider);
    }
}

static void replay_line(struct replay *replay, struct source_line line)
{
    struct record to_hold,
        *record = replay->has_in_flight ? &to_hold : decider_room(&replay->decider);
    struct error cause;
    int found = log_reader_read(replay->reader, line.text, record, &cause);

    if (found < 0) {
        count_unreadable(&replay->decider, line, cause.text);
    } else if (found > 0 && !replay->has_in_flight) {
        decider_add(&replay->decider, line);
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
        if (!input_has_line(input) || log_reader_has_copied(replay->reader))
            decider_flush(&replay->decider);
        if (replay->unreadable >= MAX_UNREADABLE_AT_FIRST && replay->decider.total == 0 &&
            replay->decider.count == 0 && replay->reorder.queue.count == 0)
            break;
    }
    replay_held(replay, true);
    return found;
}

static json_t *result_of(const struct replay *replay)
{
    struct engine *engine = replay->decider.engine;
    json_t *result = json_pack("{ss}", "unit", "requests"),
           *rules = report_json(replay->decider.report);
    AUTO_JSON *status = json_object();

    for (size_t i = 0; i < engine_policy(engine)->requests.count; i++) {
        json_t *rule = json_array_get(rules, i);

        json_set_flag(rule, "dry_run", engine_policy(engine)->requests.limits[i].dry_run);
        json_set_count(rule, "missing_key", engine_counters(engine)->limits[i].missing_key);
        json_set_count(rule, "bans", engine_counters(engine)->limits[i].bans);
    }
    engine_status(engine, status);
    if (json_object_get(status, "jwt"))
        json_object_set(result, "jwt", json_object_get(status, "jwt"));
    json_set_count(result, "total", replay->decider.total);
    json_set_count(result, "allowed", replay->decider.total - replay->decider.refused);
    json_set_count(result, "refused", replay->decider.refused);
    json_set_count(result, "would_refuse", replay->decider.would_refuse);
    replay_describe_time(&replay->decider.clock, result);
    json_set_count(result, "evictions", engine_memory(engine)->entries.evictions);
    json_set_count(result, "unreadable", replay->unreadable);
    json_object_set(result, "first_unreadable", replay->first_unreadable ?: json_null());
    json_set_count(result, "named", replay->decider.named);
    json_object_set_new(result, "lacking",
                        replay->decider.total ? log_reader_lacking(replay->reader) : json_array());
    json_object_set_new(result, "rules", rules);
    return result;
}

/* With its whole key. */
static bool has_met_a_limit(const struct replay *replay)
{
    for (size_t i = 0; i < engine_policy(replay->decider.engine)->requests.count; i++) {
        const struct limit_counters *limit = &engine_counters(replay->decider.engine)->limits[i];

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
    decider_clear(&replay->decider);
}

int replay_requests(struct policy *policy, struct input *input, enum replay_each each,
                    json_t **result, struct error *err)
{
    AUTO_JSON *wanted = wanted_by(policy);
    CLEANUP(replay_clear)
    struct replay replay = {.decider.reject = count_unreadable,
                            .reader = log_reader_new(wanted),
                            .has_in_flight = json_flag_at(wanted, "duration")};

    decider_init(&replay.decider, policy, each);
    TRY(replay_lines(&replay, input, err));
    if (replay.decider.total == 0 && replay.unreadable > 0)
        return fail(err, -EINVAL, "no line %s %s can be read; line %" PRIu64 ": %s: %s",
                    input->has_ended ? "of" : "at the start of", input->name,
                    json_count_at(replay.first_unreadable, "line"),
                    json_text_at(replay.first_unreadable, "cause"),
                    json_text_at(replay.first_unreadable, "text"));
    if (replay.decider.total > 0 && log_reader_found_nothing(replay.reader) &&
        !has_met_a_limit(&replay))
        return fail(err, -EINVAL,
                    "no line of %s has a client's address or an attribute that the policy uses; "
                    "name its members \"ip\", \"path\" and so on",
                    input->name);
    *result = result_of(&replay);
    return 0;
}
