#include <inttypes.h>
#include <sys/param.h>

#include "base/hash.h"
#include "packet/counters.h"
#include "packet/offline.h"
#include "packet/samples.h"
#include "packet/status.h"
#include "packet/wire.h"
#include "replay/capture.h"
#include "replay/replay.h"
#include "replay/report.h"

/* Captures from several queues or interfaces are slightly out of order. */
#define DISORDER (2 * SECOND)
/* The program's clock, when the capture starts. */
#define UPTIME DAY

struct replay {
    const struct policy *policy;
    struct offline *offline;
    struct report *report;
    enum replay_each each;
    struct file_clock clock;
    /* The report has the policy's rules, then the built-in slots. */
    size_t rule_of_slot[SLOTS];
    const struct capture_counts *counts;
    uint64_t total, refused, would_refuse;
};

static const struct packet_rule *rule_at(const struct replay *replay, size_t rule)
{
    const struct packet_policy *packets = &replay->policy->packets;

    return rule < packets->rule_count ? &packets->rules[rule] : &packets->fragments;
}

/* Clients are measured over the period of their own limit. */
static void name_rules(struct replay *replay)
{
    size_t count = replay->policy->packets.rule_count;

    for (size_t i = 0; i < count; i++) {
        const struct packet_rule *rule = rule_at(replay, i);

        replay->rule_of_slot[replay->offline->rules[i].slot] = i;
        report_name_rule(replay->report, i, rule->name, rule->limits[0].rate.period ?: SECOND);
    }
    for (size_t slot = 0; slot < BUILTIN_SLOTS; slot++) {
        replay->rule_of_slot[slot] = count + slot;
        report_name_rule(replay->report, count + slot, builtin_names[slot], 0);
    }
}

static struct words name_source(const void *context)
{
    const struct prefix *source = context;

    return source->length || source->address ? words_printf("ip=%s", prefix_words(*source).text)
                                             : words_printf("no readable source");
}

static void report_packet(struct replay *replay, const struct seen_packet *seen)
{
    size_t rule = replay->rule_of_slot[seen->slot];
    struct prefix source = {0};

    if (seen->is_ip)
        source = prefix_by_family(seen->source, rule_at(replay, rule)->prefixes[LEVEL_SOURCE]);
    report_count(
        replay->report, rule,
        &(struct report_event){
            .client = hash_stable((struct text){(char *)&source.address, sizeof source.address}) +
                      rule * 0x9e3779b97f4a7c15,
            .time = replay->clock.moment.now,
            .amount = 1,
            .refused = seen->reason != REASON_PASSED,
            .name = name_source,
            .context = &source});
}

/* Names need no escaping. */
static void print_packet(const struct replay *replay, const struct seen_packet *seen)
{
    const char *rule = slot_name(&replay->offline->maps, seen->slot);
    struct words source = seen->is_ip ? address_words(seen->source) : (struct words){""};

    if (replay->each == EACH_JSON)
        printf("{\"packet\":%" PRIu64
               ",\"ip\":\"%s\",\"allowed\":%s,\"rule\":\"%s\",\"reason\":\"%s\"}\n",
               replay->counts->records, source.text, seen->dropped ? "false" : "true", rule,
               reason_names[seen->reason]);
    else
        printf("packet %" PRIu64 " at +%.6fs%s%s: %s by %s%s%s\n", replay->counts->records,
               seconds_of(replay->clock.moment.now - replay->clock.first),
               seen->is_ip ? " from " : "", source.text, seen->dropped ? "dropped" : "passed", rule,
               seen->reason == REASON_PASSED ? ""
               : seen->dropped               ? ", "
                                             : ", though over ",
               seen->reason == REASON_PASSED ? "" : reason_names[seen->reason]);
}

static int replay_packet(struct replay *replay, const struct captured *packet, struct error *err)
{
    struct sample sample;

    TRY(file_clock_advance(&replay->clock, MIN(MAX(packet->time, 0), LATEST_FILE_TIME), DISORDER,
                           err));

    nanos elapsed = replay->clock.moment.now - replay->clock.first;
    if (elapsed > MAX_DURATION)
        return fail(err, -ERANGE, "it comes more than ten years after the first");
    TRY(offline_run(replay->offline, packet->frame, packet->length, UPTIME + elapsed, &sample,
                    err));

    struct seen_packet seen = seen_packet_of(&sample);
    replay->total++;
    replay->refused += seen.dropped;
    replay->would_refuse += !seen.dropped && seen.reason != REASON_PASSED;
    report_packet(replay, &seen);
    if (replay->each != EACH_NOTHING)
        print_packet(replay, &seen);
    return 0;
}

static int replay_capture(struct replay *replay, struct capture *capture, struct error *err)
{
    for (struct captured packet;;) {
        int found = capture_next(capture, &packet, err);
        if (found <= 0)
            return found;
        TRY(replay_packet(replay, &packet, err));
    }
}

static json_t *result_of(const struct replay *replay)
{
    json_t *result = json_pack("{ss}", "unit", "packets"), *rules = report_json(replay->report);
    uint64_t evictions = 0;

    for (size_t i = 0; i < replay->policy->packets.rule_count; i++) {
        uint32_t slot = replay->offline->rules[i].slot;
        struct counters counted = counters_read(&replay->offline->maps, slot);

        json_object_update_new(json_array_get(rules, i),
                               packet_counters_json(&replay->offline->maps, slot, &counted));
        evictions += counted.costly_evictions;
    }
    json_set_count(result, "total", replay->total);
    json_set_count(result, "allowed", replay->total - replay->refused);
    json_set_count(result, "refused", replay->refused);
    json_set_count(result, "would_refuse", replay->would_refuse);
    json_set_count(result, "outgoing", replay->counts->outgoing);
    json_set_count(result, "copies", replay->counts->copies);
    json_set_count(result, "merged", replay->counts->merged);
    json_set_count(result, "segments", replay->counts->segments);
    json_set_count(result, "evictions", evictions);
    replay_describe_time(&replay->clock, result);
    json_object_set_new(result, "rules", rules);
    return result;
}

int replay_packets(const struct policy *policy, struct input *input, size_t mtu,
                   enum replay_each each, json_t **result, struct error *err)
{
    CLEANUP(report_free_cleanup)
    struct report *report = report_new(policy->packets.rule_count + BUILTIN_SLOTS);
    CLEANUP(capture_close_cleanup) struct capture *capture = NULL;
    CLEANUP(offline_free_cleanup) struct offline *offline = NULL;

    TRY(capture_open(input, mtu, &capture, err));
    TRY(offline_new((struct program_mode){.given_time = true, .raw_ip = capture_is_raw(capture)},
                    &offline, err));
    TRY(offline_load(offline, policy, NULL, UPTIME, err));

    struct replay replay = {.policy = policy,
                            .offline = offline,
                            .report = report,
                            .each = each,
                            .counts = capture_counts(capture)};
    name_rules(&replay);

    /* A capture that was cut short is still worth its report. */
    int code = replay_capture(&replay, capture, err);
    if (code < 0 && !replay.total)
        return fail_within(err, code, "%s", input->name);
    *result = result_of(&replay);
    json_set_count(*result, "mtu", mtu);
    if (code < 0)
        json_object_set_new(*result, "stopped",
                            json_pack("{sIsbso}", "packet", (json_int_t)replay.counts->records,
                                      "at_end", code == -ENODATA, "cause",
                                      json_of_string(err->text)));
    return 0;
}
