#include "watch/offences.h"

#include "base/log.h"
#include "policy/syntax/node.h"

/* A client that is refused again after this long is news again. */
#define QUIET (10 * MINUTE)

enum {
    LINES_A_MINUTE = 10,
    OFFENDERS_SHOWN = 10,
    VIOLATIONS_KEPT = 20,
};

struct violation {
    nanos time;
    struct words name;
    char rule[NAME_SIZE], tier[NAME_SIZE];
    const char *reason;
    bool dry_run;
};

struct offences {
    const char *layer;
    /* By `dry_run`: a dry run neither adds to real refusals, nor hides that they have begun. */
    struct heavy *offenders[2];
    struct violation latest[VIOLATIONS_KEPT];
    uint64_t count;
    struct log_throttle minute;
    uint64_t this_minute;
};

struct offences *offences_new(const char *layer, nanos now)
{
    struct offences *offences = xcalloc(1, sizeof *offences);

    offences->layer = layer;
    for (size_t i = 0; i < COUNT_OF(offences->offenders); i++)
        offences->offenders[i] = heavy_new(HOUR / HEAVY_STEPS, now);
    return offences;
}

void offences_free(struct offences *offences)
{
    for (size_t i = 0; i < COUNT_OF(offences->offenders); i++)
        heavy_free(offences->offenders[i]);
    free(offences);
}

void offences_tick(struct offences *offences, nanos now)
{
    if (!log_throttle_pass(&offences->minute, now, MINUTE))
        return;

    uint64_t seen = EXCHANGE(offences->this_minute, 0);
    if (seen > LINES_A_MINUTE)
        log_info("began to limit the %s of about %s more in the last minute; see `rateweir top`",
                 offences->layer, count_words(seen - LINES_A_MINUTE).text);
}

/* The name comes last, since a client chose it: it cannot pose as another part of the line. */
static void log_violation(struct offences *offences, const struct violation *violation, nanos now)
{
    offences_tick(offences, now);
    if (++offences->this_minute <= LINES_A_MINUTE)
        log_info("%s %s by %s (%s): %s", violation->dry_run ? "would limit" : "limiting",
                 offences->layer, violation->rule, violation->reason, violation->name.text);
}

void offences_add(struct offences *offences, const struct heavy_observation *observation,
                  bool is_violation, nanos now)
{
    nanos before = heavy_add(offences->offenders[observation->dry_run], observation, now);

    if (!is_violation || (before && now - before < QUIET))
        return;

    struct violation *violation = &offences->latest[offences->count++ % VIOLATIONS_KEPT];
    *violation = (struct violation){now, observation->name,   "",
                                    "",  observation->reason, observation->dry_run};
    memccpy(violation->rule, observation->rule, 0, sizeof violation->rule - 1);
    memccpy(violation->tier, observation->tier ?: "", 0, sizeof violation->tier - 1);
    log_violation(offences, violation, now);
}

static json_t *violation_json(const struct violation *violation, const char *layer, nanos now)
{
    return json_pack("{so ss ss sb sI ss ss*}", "name", json_of_string(violation->name.text),
                     "rule", violation->rule, "reason", violation->reason, "dry_run",
                     violation->dry_run, "ago", (json_int_t)((now - violation->time) / SECOND),
                     "depth", layer, "tier", *violation->tier ? violation->tier : NULL);
}

static json_t *array_at(json_t *report, const char *key)
{
    if (!json_object_get(report, key))
        json_object_set_new(report, key, json_array());
    return json_object_get(report, key);
}

static void add_worst(struct offences *offences, bool dry_run, json_t *worst, nanos now)
{
    AUTO_JSON *offenders = heavy_json(offences->offenders[dry_run], OFFENDERS_SHOWN, now);

    for (size_t i = 0; i < OFFENDERS_SHOWN && i < json_array_size(offenders); i++) {
        json_t *offender = json_array_get(offenders, i);

        json_set_text(offender, "depth", offences->layer);
        json_array_append(worst, offender);
    }
}

void offences_report(struct offences *offences, json_t *report, nanos now)
{
    json_t *violations = array_at(report, "violations");

    add_worst(offences, false, array_at(report, "offenders"), now);
    add_worst(offences, true, array_at(report, "offenders"), now);
    for (uint64_t back = 1; back <= VIOLATIONS_KEPT && back <= offences->count; back++)
        json_array_append_new(
            violations,
            violation_json(&offences->latest[(offences->count - back) % VIOLATIONS_KEPT],
                           offences->layer, now));
}
