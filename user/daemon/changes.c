#include "daemon/changes.h"

#include <sys/param.h>
#include <sys/queue.h>

#include "base/log.h"
#include "base/timer.h"
#include "daemon/file_watch.h"
#include "daemon/notify.h"
#include "daemon/takeover.h"
#include "daemon/trial.h"
#include "packet/status.h"

/* How often the state directory is looked at, and a revert is tried again: that can fail, if
 * another program has taken a port meanwhile. */
#define TICK (2 * SECOND)

struct change {
    struct changes *changes;
    struct trial_event event; /* owns its path */
    struct call *call;
    char *logins; /* found for a SIGHUP */

    struct policy *policy; /* NULL unless the parts have prepared for it */
    void *staged[PART_COUNT];
    size_t prepared;
    struct trial_status status;
    int code;
    struct error err;
    STAILQ_ENTRY(change) link;
};

struct changes {
    struct daemon *daemon;
    STAILQ_HEAD(, change) queue; /* the first is under way, unless it is suspended */
    bool is_suspended;
    struct trial_status status;
    struct event *tick;
    char *(*find_logins)(void);
    struct file_watch *watch; /* or NULL */

    struct {
        uint64_t count;
        bool is_latest; /* no reload has succeeded since */
        nanos at;       /* of the last, on the wall clock */
        struct error cause;
    } refusals;
};

static void start_next(struct changes *changes);

static void discard(struct change *change)
{
    for (size_t i = 0; i < change->prepared; i++)
        if (parts[i]->discard)
            parts[i]->discard(change->changes->daemon, change->staged[i]);
    change->prepared = 0;
}

/* Something is left to discard only at the start, when this is the loop's own thread. */
static int prepare_parts(void *context, struct policy *policy, const struct rollout *rollout,
                         struct error *err)
{
    struct change *change = context;
    struct daemon *daemon = change->changes->daemon;

    discard(change);
    daemon->rollout = *rollout;
    for (; change->prepared < PART_COUNT; change->prepared++) {
        const struct part *part = parts[change->prepared];

        if (part->prepare)
            TRY(part->prepare(daemon, policy, &change->staged[change->prepared], err));
    }
    for (size_t i = 0; i < PART_COUNT; i++)
        if (parts[i]->activate)
            TRY(parts[i]->activate(daemon, policy, &change->staged[i], err));
    change->policy = policy_hold(policy);
    return 0;
}

static void prepare(void *argument)
{
    struct change *change = argument;
    struct trial *trial = change->changes->daemon->trial;
    bool reads_policy = change->event.kind == TRIAL_START || change->event.kind == TRIAL_RELOAD;
    struct file_watch *watch = reads_policy ? change->changes->watch : NULL;

    change->event.apply = prepare_parts;
    change->event.context = change;
    if (watch)
        file_watch_begin_reading(watch);
    change->code = trial_handle(trial, &change->event, &change->err);
    if (watch)
        file_watch_end_reading(watch, change->code < 0);
    change->status = trial_status(trial);
}

static void release(void *policy)
{
    policy_release(policy);
}

static void commit(struct change *change)
{
    struct daemon *daemon = change->changes->daemon;

    for (size_t i = 0; i < PART_COUNT; i++)
        if (parts[i]->commit)
            parts[i]->commit(daemon, change->policy, change->staged[i]);
    if (change->call)
        packet_warn_of_gaps(&daemon->policy->packets, daemon->filter, change->call->result);

    /* Freeing a million customers takes too long for the loop. */
    struct policy *old = EXCHANGE(daemon->policy, change->policy);
    if (old)
        worker_submit(daemon->worker, release, NULL, old);
}

static void schedule_tick(const struct changes *changes, bool has_failed)
{
    nanos ends = changes->status.ends;
    nanos wait = ends && !has_failed ? MAX(ends - clock_boot(), 0) : TICK;

    timer_start(changes->tick, MIN(wait, TICK));
}

static bool is_reload(const struct change *change)
{
    return change->event.kind == TRIAL_RELOAD || change->event.kind == TRIAL_LISTS;
}

static void note_reload(struct changes *changes, const struct change *change)
{
    changes->refusals.is_latest = change->code < 0;
    if (change->code < 0) {
        changes->refusals.count++;
        changes->refusals.at = clock_wall();
        changes->refusals.cause = change->err;
    }
}

static void conclude(struct change *change)
{
    struct changes *changes = change->changes;

    if (change->policy)
        commit(change);
    else
        discard(change);
    changes->status = change->status;
    if (is_reload(change))
        note_reload(changes, change);
    schedule_tick(changes, change->code < 0 && change->event.kind == TRIAL_TICK);
    guard_clear(&change->event.guard);
}

static void answer(struct change *change)
{
    const struct daemon *daemon = change->changes->daemon;
    const char *unsaved = change->status.unsaved.text;
    json_t *result = change->call->result;

    json_set_text(result, "policy", daemon->policy->path);
    changes_status(change->changes, result);
    if (change->status.would_be_undone)
        change->code = fail(&change->err, -EIO,
                            "the change is in force, but would not survive a restart: %s", unsaved);
    if (*unsaved && !json_object_get(result, "warning"))
        json_object_set_new(result, "warning",
                            json_sprintf("the policy is not kept to fall back on: %s", unsaved));
}

static void report(const struct change *change)
{
    static const char *const verbs[] = {[TRIAL_RELOAD] = "reloaded",
                                        [TRIAL_LISTS] = "reloaded the lists and customers of",
                                        [TRIAL_CONFIRM] = "confirmed",
                                        [TRIAL_TICK] = NULL};
    const char *path = change->changes->daemon->policy->path;
    enum trial_event_kind kind = change->event.kind;
    const struct error *problem = change->code < 0 ? &change->err : &change->status.fallback;

    if (change->code < 0)
        log_error("%s, and the policy in force stays: %s",
                  is_reload(change) ? "reload refused" : "cannot end the trial", change->err.text);
    else if (verbs[kind])
        log_info("%s %s", verbs[kind], path);
    else if (kind == TRIAL_START)
        log_info("rateweir %s is running %s", RATEWEIR_VERSION, path);
    notify_running(path, *problem->text ? problem : NULL);
}

static void finish(void *argument)
{
    AUTO_FREE struct change *change = argument;
    struct changes *changes = change->changes;

    conclude(change);
    if (change->policy || change->code < 0)
        report(change);
    if (change->call && change->policy)
        answer(change);
    if (change->call)
        call_release(change->call, change->code, &change->err);
    STAILQ_REMOVE_HEAD(&changes->queue, link);
    free((char *)change->event.path);
    free(change->logins);
    start_next(changes);
}

static void submit(void *argument)
{
    struct change *change = argument;
    struct daemon *daemon = change->changes->daemon;

    change->event.guard = guard_of(change->logins ?: change->event.safeguards.ssh);
    guard_note_bans(&change->event.guard, daemon->engine);
    guard_note_live_rules(&change->event.guard, daemon->filter);
    worker_submit(daemon->worker, prepare, finish, change);
}

static void find_logins(void *argument)
{
    struct change *change = argument;

    change->logins = change->changes->find_logins();
}

static bool is_hang_up(const struct change *change)
{
    return change->event.kind == TRIAL_RELOAD && !change->call;
}

static void start_next(struct changes *changes)
{
    struct change *change = STAILQ_FIRST(&changes->queue);

    if (change && is_hang_up(change) && changes->find_logins)
        worker_submit(changes->daemon->worker, find_logins, submit, change);
    else if (change)
        submit(change);
}

static void enqueue(struct changes *changes, struct trial_event event, struct call *call)
{
    struct change *change = xcalloc(1, sizeof *change);
    bool idle = STAILQ_EMPTY(&changes->queue);

    *change = (struct change){.changes = changes, .event = event, .call = call};
    STAILQ_INSERT_TAIL(&changes->queue, change, link);
    if (idle && !changes->is_suspended)
        start_next(changes);
}

static void on_tick(evutil_socket_t fd, short what, void *changes)
{
    enqueue(changes, (struct trial_event){.kind = TRIAL_TICK}, NULL);
}

static void on_files_changed(struct daemon *daemon)
{
    changes_hang_up(daemon->changes);
}

struct changes *changes_new(struct daemon *daemon, bool watches)
{
    struct changes *changes = xcalloc(1, sizeof *changes);

    changes->daemon = daemon;
    STAILQ_INIT(&changes->queue);
    changes->tick = must(evtimer_new(daemon->base, on_tick, changes));
    changes->watch = watches ? file_watch_new(daemon, on_files_changed) : NULL;
    daemon->trial = trial_new(daemon->paths);
    return changes;
}

void changes_free(struct changes *changes, bool interrupted)
{
    if (interrupted)
        trial_note_interrupt(changes->daemon->trial);
    trial_free(TAKE(changes->daemon->trial));
    for (struct change *next = STAILQ_FIRST(&changes->queue); next;)
        free(EXCHANGE(next, STAILQ_NEXT(next, link)));
    if (changes->watch)
        file_watch_free(changes->watch);
    event_free(changes->tick);
    free(changes);
}

int changes_start(struct changes *changes, const char *path, struct safeguards safeguards,
                  struct error *err)
{
    struct change change = {.changes = changes,
                            .event = {.kind = TRIAL_START,
                                      .path = path,
                                      .safeguards = safeguards,
                                      .guard = guard_of(safeguards.ssh)}};

    changes->find_logins = safeguards.find_logins;
    prepare(&change);
    conclude(&change);
    if (change.policy && changes->daemon->takeover)
        TRY(takeover_finish(changes->daemon->takeover, err));
    if (change.policy)
        report(&change);
    *err = change.err;
    return change.code;
}

void changes_reload(struct changes *changes, const char *path, struct safeguards safeguards,
                    struct call *call)
{
    enqueue(changes,
            (struct trial_event){.kind = TRIAL_RELOAD,
                                 .path = path ? xstrdup(path) : NULL,
                                 .safeguards = safeguards},
            call);
}

void changes_reload_lists(struct changes *changes, struct safeguards safeguards, struct call *call)
{
    enqueue(changes, (struct trial_event){.kind = TRIAL_LISTS, .safeguards = safeguards}, call);
}

/* One that is still waiting will read the newest files anyway. */
void changes_hang_up(struct changes *changes)
{
    for (const struct change *change = STAILQ_FIRST(&changes->queue);
         change && (change = STAILQ_NEXT(change, link));)
        if (is_hang_up(change))
            return;
    changes_reload(changes, NULL, (struct safeguards){.unattended = true}, NULL);
}

void changes_confirm(struct changes *changes, struct call *call)
{
    enqueue(changes, (struct trial_event){.kind = TRIAL_CONFIRM}, call);
}

bool changes_suspend(struct changes *changes)
{
    changes->is_suspended |= STAILQ_EMPTY(&changes->queue);
    return changes->is_suspended;
}

void changes_resume(struct changes *changes)
{
    changes->is_suspended = false;
    start_next(changes);
}

static void add_problem(json_t *status, const char *key, const struct error *problem)
{
    if (*problem->text)
        json_set_text(status, key, problem->text);
}

void changes_status(const struct changes *changes, json_t *status)
{
    json_t *reloads = json_object();

    json_set_count(reloads, "refused", changes->refusals.count);
    json_set_flag(reloads, "last_succeeded", !changes->refusals.is_latest);
    json_set_count(reloads, "last_refused_at", (uint64_t)(changes->refusals.at / SECOND));
    add_problem(reloads, "last_refusal", &changes->refusals.cause);
    json_object_set_new(status, "reloads", reloads);
    json_set_text(status, "digest", changes->status.digest.text);
    if (changes->status.has_reverted)
        json_set_flag(status, "reverted", true);
    if (changes->status.ends)
        json_set_seconds(status, "reverts_in", MAX(changes->status.ends - clock_boot(), 0));
    add_problem(status, "fallback", &changes->status.fallback);
    add_problem(status, "unsaved", &changes->status.unsaved);
}
