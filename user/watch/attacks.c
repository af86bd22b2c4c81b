#include "watch/attacks.h"

#include <inttypes.h>
#include <math.h>
#include <sodium.h>

#include "attack/archive.h"
#include "attack/detector.h"
#include "attack/hook.h"
#include "attack/report.h"
#include "base/log.h"
#include "packet/fingerprints.h"

/* A running attack's report is saved this often. */
#define SAVE_INTERVAL (30 * SECOND)

struct attack_watch {
    struct worker *worker;
    const char *state_dir;
    struct policy *policy;
    const struct filter *filter;
    struct detector *detector; /* NULL while there is no filter and no attack */
    struct hooks *hooks;
    json_t *reports; /* the oldest first */
    bool may_save;   /* else there is an archive that must be left alone */
    bool is_suspended;
    nanos saved_at;
    size_t saves_under_way;
    uint64_t started;
    double packets, passed; /* of the attacks that have ended */
};

/* Everything that the background thread uses is its own. */
struct saving {
    struct attack_watch *watch;
    const char *event; /* for the hook, or NULL */
    json_t *reports, *report;
    struct attack *attack; /* NULL if its capture stays as it is */
    nanos boot_time;
};

static json_t *last_report(const struct attack_watch *watch)
{
    return json_array_get(watch->reports, json_array_size(watch->reports) - 1);
}

static const struct attack *current_attack(const struct attack_watch *watch)
{
    return watch->detector ? detector_attack(watch->detector) : NULL;
}

static void write_files(void *context)
{
    const struct saving *saving = context;
    const char *state_dir = saving->watch->state_dir;
    struct error err;

    if (!saving->reports)
        return;
    if (archive_write(state_dir, saving->reports, &err) < 0 ||
        (saving->attack && archive_write_capture(state_dir, json_count_at(saving->report, "id"),
                                                 saving->attack, saving->boot_time, &err) < 0))
        log_error("the attack's report is not saved: %s", err.text);
}

/* The hook comes after the files, so that it finds the capture. */
static void finish_saving(void *context)
{
    AUTO_FREE struct saving *saving = context;
    struct attack_watch *watch = saving->watch;

    if (saving->event) {
        AUTO_JSON *input = archive_locate(watch->state_dir, saving->report);

        json_set_text(input, "event", saving->event);
        hooks_run(watch->hooks, watch->policy, input);
    }
    watch->saves_under_way--;
    json_decref(saving->reports);
    json_decref(saving->report);
    free(saving->attack);
}

static void save(struct attack_watch *watch, const char *event)
{
    const struct attack *attack = current_attack(watch);
    struct saving *saving = xcalloc(1, sizeof *saving);

    *saving =
        (struct saving){.watch = watch,
                        .event = event,
                        .reports = watch->may_save ? must(json_deep_copy(watch->reports)) : NULL,
                        .report = must(json_deep_copy(last_report(watch))),
                        .attack = attack ? xmemdup(attack, sizeof *attack) : NULL,
                        .boot_time = clock_monotonic_start()};
    watch->saves_under_way++;
    worker_submit(watch->worker, write_files, finish_saving, saving);
}

static void announce_start(struct attack_watch *watch)
{
    const json_t *report = last_report(watch);
    const json_t *first = json_array_get(json_object_get(report, "fingerprints"), 0);
    AUTO_FREE char *targets = report_targets(report), *peak = report_peak(report);

    log_warning("attack %" PRIu64 " started on %s: %s, %s%s; see `rateweir attacks`",
                json_count_at(report, "id"), targets, peak,
                first ? "fingerprint " : "no fingerprint", json_text_at(first, "text"));
    watch->started++;
    save(watch, "start");
}

static void announce_end(struct attack_watch *watch)
{
    const json_t *report = last_report(watch);
    AUTO_FREE char *peak = report_peak(report), *passed = report_passed(report);

    log_warning(
        "attack %" PRIu64 " %s after %.0f s: peak %s; %s got through", json_count_at(report, "id"),
        json_flag_at(report, "interrupted") ? "was last seen, when the daemon stopped," : "ended",
        ceil(json_number_at(report, "seconds")), peak, passed);
    save(watch, "end");
}

static int open_archive(struct attack_watch *watch, struct error *err)
{
    int code = archive_read(watch->state_dir, &watch->reports, err);

    if (code != -EBADMSG)
        return code;
    log_error("%s, so it is set aside", err->text);
    return archive_set_aside(watch->state_dir, err);
}

struct attack_watch *attack_watch_new(struct event_base *base, struct worker *worker,
                                      const char *state_dir, const char *socket)
{
    struct attack_watch *watch = xcalloc(1, sizeof *watch);

    watch->worker = worker;
    watch->state_dir = state_dir;
    watch->hooks = hooks_new(base, socket);
    return watch;
}

/* An attack that the last daemon left running gets its end. */
static void load_reports(struct attack_watch *watch)
{
    struct error err;

    watch->may_save = open_archive(watch, &err) == 0;
    if (!watch->may_save)
        log_error("%s; attacks will not be saved", err.text);
    watch->reports = watch->reports ?: json_array();
    if (json_flag_at(last_report(watch), "running")) {
        report_interrupt(last_report(watch));
        announce_end(watch);
    }
}

bool attack_watch_suspend(struct attack_watch *watch)
{
    if (!EXCHANGE(watch->is_suspended, true) && json_flag_at(last_report(watch), "running"))
        save(watch, NULL);
    return !watch->saves_under_way;
}

void attack_watch_resume(struct attack_watch *watch)
{
    watch->is_suspended = false;
}

void attack_watch_free(struct attack_watch *watch)
{
    attack_watch_suspend(watch);
    worker_drain(watch->worker);
    hooks_free(watch->hooks);
    if (watch->detector)
        detector_free(watch->detector);
    policy_release_cleanup(&watch->policy);
    json_decref(watch->reports);
    free(watch);
}

void attack_watch_configure(struct attack_watch *watch, struct policy *policy)
{
    char **hook = policy->attacks.hook;

    policy_release_cleanup(&watch->policy);
    watch->policy = policy_hold(policy);
    if (!watch->reports)
        load_reports(watch);
    if (hook && access(hook[0], X_OK))
        log_warning("the attack hook %s cannot be run: %s", hook[0], strerror(errno));
}

void attack_watch_follow(struct attack_watch *watch, const struct filter *filter, nanos now)
{
    uint64_t seed;

    watch->filter = filter;
    if (filter && !watch->detector) {
        randombytes_buf(&seed, sizeof seed);
        watch->detector = detector_new(seed, now);
    }
}

void attack_watch_add(struct attack_watch *watch, const struct sample *sample)
{
    if (!watch->is_suspended)
        detector_add(watch->detector, sample);
}

static void update_filter(const struct attack_watch *watch, enum attack_event event, nanos now)
{
    struct fingerprint fingerprints[MOST_FINGERPRINTS];
    size_t count = detector_fingerprints(watch->detector, fingerprints);

    if (watch->filter && (count || event == ATTACK_ENDED))
        fingerprints_set(&watch->filter->maps, fingerprints, count, now);
}

static void update_report(struct attack_watch *watch, enum attack_event event)
{
    uint64_t id = json_count_at(last_report(watch), "id") + (event == ATTACK_STARTED);

    if (event != ATTACK_STARTED)
        json_array_remove(watch->reports, json_array_size(watch->reports) - 1);
    else if (json_array_size(watch->reports) == MOST_ARCHIVED)
        json_array_remove(watch->reports, 0);
    json_array_append_new(
        watch->reports,
        attack_report(current_attack(watch), id, event != ATTACK_ENDED, clock_monotonic_start()));
}

void attack_watch_tick(struct attack_watch *watch, nanos now)
{
    if (!watch->detector)
        return;
    if (watch->is_suspended) {
        update_filter(watch, ATTACK_NO_NEWS, now);
        return;
    }

    enum attack_event event =
        detector_tick(watch->detector, watch->policy->attacks.least_rate, now);
    const struct attack *attack = current_attack(watch);

    update_filter(watch, event, now);
    if (!attack) {
        if (!watch->filter)
            detector_free(TAKE(watch->detector));
        return;
    }
    update_report(watch, event);
    if (event == ATTACK_STARTED) {
        watch->saved_at = now;
        announce_start(watch);
    } else if (event == ATTACK_ENDED) {
        watch->packets += attack->sent.packets;
        watch->passed += attack->passed.packets;
        announce_end(watch);
    } else if (now - watch->saved_at >= SAVE_INTERVAL && !watch->saves_under_way) {
        watch->saved_at = now;
        save(watch, NULL);
    }
}

json_t *attack_watch_list(const struct attack_watch *watch)
{
    return archive_list(watch->state_dir, watch->reports);
}

json_t *attack_watch_latest(const struct attack_watch *watch, size_t most)
{
    json_t *list = json_array();

    for (size_t i = json_array_size(watch->reports); i-- > 0 && json_array_size(list) < most;)
        json_array_append(list, json_array_get(watch->reports, i));
    return list;
}

json_t *attack_watch_status(const struct attack_watch *watch)
{
    bool is_running = json_flag_at(last_report(watch), "running");
    const struct attack *attack = is_running ? current_attack(watch) : NULL;
    json_t *status = json_pack("{sb sO?}", "running", is_running, "current",
                               is_running ? last_report(watch) : NULL);

    json_set_count(status, "started", watch->started);
    json_set_count(status, "packets",
                   (uint64_t)(watch->packets + (attack ? attack->sent.packets : 0)));
    json_set_count(status, "passed_packets",
                   (uint64_t)(watch->passed + (attack ? attack->passed.packets : 0)));
    json_set_count(status, "hook_failures", hooks_failures(watch->hooks));
    return status;
}
