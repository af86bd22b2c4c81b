#include "daemon/changes.h"

#include <sys/param.h>
#include <sys/queue.h>

#include "base/log.h"
#include "daemon/notify.h"
#include "daemon/trial_record.h"
#include "packet/status.h"

/* A revert can fail, if another program has taken a port meanwhile. */
#define REVERT_RETRY (5 * SECOND)

struct change {
    enum kind { CHANGE_START, CHANGE_RELOAD, CHANGE_CONFIRM, CHANGE_REVERT } kind;
    struct changes *changes;
    char *path;
    struct safeguards safeguards;
    struct call *call;

    struct policy *policy;
    struct policy *confirmed; /* found at the start, from before a trial */
    struct terms terms;
    bool was_detached; /* the filter was off, by `detach` or a trial that failed */
    bool undoes; /* it ends a trial, whose record stays so that the policy cannot slip back in */
    void *staged[PART_COUNT];
    size_t prepared;
    int code;
    struct error err;
    STAILQ_ENTRY(change) link;
};

struct changes {
    struct daemon *daemon;
    STAILQ_HEAD(, change) queue; /* the first is under way */
    nanos trial_ends;
    struct policy *confirmed; /* what a trial goes back to; may be NULL */
    bool back_to_detached;
    bool has_reverted; /* the last change undid a trial */
    struct event *revert;
};

static void start_next(struct changes *changes);

/* A policy that was on trial when the last daemon died does not become permanent by a restart. */
static int resume_trial(struct change *change, struct error *err)
{
    const struct paths *paths = change->changes->daemon->paths;
    nanos left = 0;
    int was_on_trial = trial_record_find(paths, change->policy, &left, err);

    if (was_on_trial < 0 || (!was_on_trial && !change->safeguards.revert_after))
        return was_on_trial;
    change->confirmed = trial_record_confirmed(paths);
    if (!change->safeguards.revert_after)
        change->safeguards.revert_after = MAX(left, 0);
    if (change->safeguards.revert_after)
        return 0;
    log_warning("%s was never confirmed, so %s until `rateweir reload %s`", change->path,
                change->confirmed ? "the policy before it stays" : "it filters no packets",
                change->path);
    change->undoes = true;
    change->terms.detached = !change->confirmed;
    if (change->confirmed) {
        policy_release(change->policy);
        change->policy = TAKE(change->confirmed);
    }
    return 0;
}

/* A terminal sends SIGHUP when its SSH connection dies, which is just what a bad policy causes; and
 * a job that reloads for a new list knows nothing of trials. */
static int weigh_unattended(struct change *change, struct error *err)
{
    const struct changes *changes = change->changes;
    nanos left;

    if (changes->trial_ends) {
        change->safeguards.revert_after = MAX(changes->trial_ends - clock_boot(), 1);
        return 0;
    }

    int was_on_trial = trial_record_find(changes->daemon->paths, change->policy, &left, err);
    if (was_on_trial <= 0)
        return was_on_trial;
    return fail(err, -EPERM, "%s was never confirmed; `rateweir reload` would put it in force",
                change->path);
}

static int prepare_parts(struct change *change, struct error *err)
{
    const struct changes *changes = change->changes;
    struct daemon *daemon = changes->daemon;

    if (!change->policy)
        TRY(policy_load_after(daemon->policy, change->path, &change->policy, err));
    if (change->kind == CHANGE_START)
        TRY(resume_trial(change, err));
    else if (change->safeguards.unattended && !change->safeguards.revert_after)
        TRY(weigh_unattended(change, err));
    if (change->safeguards.revert_after) {
        change->terms.trial_ends = clock_boot() + change->safeguards.revert_after;
        TRY(trial_record_begin(daemon->paths, change->policy, change->safeguards.revert_after,
                               changes->trial_ends || change->was_detached ? NULL : daemon->policy,
                               err));
    }
    if (change->terms.trial_ends || change->terms.detached)
        change->terms.guard.count = 0;
    TRY(guard_check_policy(&change->terms.guard, change->policy, err));
    daemon->terms = change->terms;
    for (; change->prepared < PART_COUNT; change->prepared++) {
        const struct part *part = parts[change->prepared];

        if (part->prepare)
            TRY(part->prepare(daemon, change->policy, &change->staged[change->prepared], err));
    }
    return 0;
}

static void prepare(void *argument)
{
    struct change *change = argument;
    const struct paths *paths = change->changes->daemon->paths;
    AUTO_FREE char *record = trial_record_save(paths);

    change->code = prepare_parts(change, &change->err);
    if (change->code < 0 && change->terms.trial_ends)
        trial_record_restore(paths, record);
    else if (change->code == 0 && !change->terms.trial_ends && !change->undoes)
        trial_record_end(paths, change->terms.detached ? NULL : change->policy);
}

static void release(void *policy)
{
    policy_release(policy);
}

/* Freeing a million customers takes too long for the loop. */
static void release_later(const struct daemon *daemon, struct policy *policy)
{
    if (policy)
        worker_submit(daemon->worker, release, NULL, policy);
}

static void revert_in(const struct changes *changes, nanos wait)
{
    struct timeval timeout = timeval_of(wait);

    event_add(changes->revert, &timeout);
}

/* By now `change->policy` is the one that was replaced. */
static void track_trial(struct changes *changes, struct change *change)
{
    if (!change->terms.trial_ends) {
        event_del(changes->revert);
        release_later(changes->daemon, TAKE(changes->confirmed));
    } else {
        if (!changes->trial_ends) {
            changes->confirmed = change->policy ? TAKE(change->policy) : TAKE(change->confirmed);
            changes->back_to_detached = change->was_detached || !changes->confirmed;
        }
        revert_in(changes, change->terms.trial_ends - clock_boot());
        log_info("the policy is on trial: it is undone in %.0f s unless `rateweir confirm` comes",
                 seconds_of(change->safeguards.revert_after));
    }
    changes->trial_ends = change->terms.trial_ends;
    changes->has_reverted = change->undoes;
}

static void conclude(struct change *change)
{
    struct daemon *daemon = change->changes->daemon;

    for (size_t i = 0; i < change->prepared; i++) {
        if (change->code == 0 && parts[i]->commit)
            parts[i]->commit(daemon, change->policy, change->staged[i]);
        if (change->code < 0 && parts[i]->discard)
            parts[i]->discard(daemon, change->staged[i]);
    }
    if (change->code == 0) {
        change->policy = EXCHANGE(daemon->policy, change->policy);
        if (change->call)
            packet_warn_of_gaps(&change->policy->packets, daemon->filter, change->call->result);
        track_trial(change->changes, change);
    }
    release_later(daemon, change->policy);
    release_later(daemon, change->confirmed);
    guard_clear(&change->terms.guard);
}

static void report(const struct change *change)
{
    const char *path = change->changes->daemon->policy->path;

    if (change->code < 0)
        log_error("%s, and the policy in force stays: %s",
                  change->kind == CHANGE_RELOAD ? "reload refused" : "cannot end the trial",
                  change->err.text);
    else if (change->kind == CHANGE_REVERT && change->terms.detached)
        log_warning("not confirmed in time: the packet filter is off");
    else if (change->kind == CHANGE_REVERT)
        log_warning("not confirmed in time: back to %s as it was before", path);
    else
        log_info("%s %s", change->kind == CHANGE_CONFIRM ? "confirmed" : "reloaded", path);
    notify_running(path, change->code < 0 ? &change->err : NULL);
    if (change->call) {
        json_object_set_new(change->call->result, "policy", json_of_bytes(path, strlen(path)));
        changes_status(change->changes, change->call->result);
    }
}

static void dismiss(struct change *change)
{
    struct changes *changes = change->changes;

    if (change->call)
        call_release(change->call, change->code, &change->err);
    STAILQ_REMOVE_HEAD(&changes->queue, link);
    free(change->path);
    free(change);
    start_next(changes);
}

static void finish(void *argument)
{
    struct change *change = argument;

    conclude(change);
    report(change);
    if (change->code < 0 && change->kind == CHANGE_REVERT)
        revert_in(change->changes, REVERT_RETRY);
    dismiss(change);
}

/* What a change means depends on those before it, so it is settled only now. */
static void start_next(struct changes *changes)
{
    struct change *change = STAILQ_FIRST(&changes->queue);
    struct policy *current = changes->daemon->policy;

    if (!change)
        return;

    bool ends_trial = change->kind == CHANGE_CONFIRM || change->kind == CHANGE_REVERT;
    if (ends_trial && !changes->trial_ends) {
        dismiss(change);
        return;
    }
    if (change->kind == CHANGE_REVERT && clock_boot() < changes->trial_ends) {
        revert_in(changes, changes->trial_ends - clock_boot());
        dismiss(change);
        return;
    }
    if (!ends_trial && !change->path)
        change->path = xstrdup(current->path);
    change->was_detached = current->packets.interface_count && !changes->daemon->filter;
    change->terms.guard = guard_of(change->safeguards.ssh);
    guard_note_bans(&change->terms.guard, changes->daemon->engine);
    change->undoes = change->kind == CHANGE_REVERT;
    if (ends_trial) {
        change->policy =
            policy_hold(change->undoes && changes->confirmed ? changes->confirmed : current);
        change->terms.detached =
            change->was_detached || (change->undoes && changes->back_to_detached);
    }
    worker_submit(changes->daemon->worker, prepare, finish, change);
}

static void enqueue(struct changes *changes, struct change wanted)
{
    struct change *change = xcalloc(1, sizeof *change);
    bool idle = STAILQ_EMPTY(&changes->queue);

    *change = wanted;
    change->changes = changes;
    STAILQ_INSERT_TAIL(&changes->queue, change, link);
    if (idle)
        start_next(changes);
}

static void on_trial_over(evutil_socket_t fd, short what, void *changes)
{
    enqueue(changes, (struct change){.kind = CHANGE_REVERT});
}

struct changes *changes_new(struct daemon *daemon)
{
    struct changes *changes = xcalloc(1, sizeof *changes);

    changes->daemon = daemon;
    STAILQ_INIT(&changes->queue);
    changes->revert = must(evtimer_new(daemon->base, on_trial_over, changes));
    return changes;
}

void changes_free(struct changes *changes, bool interrupted)
{
    if (interrupted)
        trial_record_end(changes->daemon->paths, NULL);
    policy_release_cleanup(&changes->confirmed);
    event_free(changes->revert);
    free(changes);
}

int changes_start(struct changes *changes, const char *path, struct safeguards safeguards,
                  struct error *err)
{
    struct change change = {.kind = CHANGE_START,
                            .changes = changes,
                            .path = (char *)path,
                            .safeguards = safeguards,
                            .terms.guard = guard_of(safeguards.ssh)};

    prepare(&change);
    conclude(&change);
    *err = change.err;
    return change.code;
}

void changes_reload(struct changes *changes, const char *path, struct safeguards safeguards,
                    struct call *call)
{
    enqueue(changes, (struct change){.kind = CHANGE_RELOAD,
                                     .path = path ? xstrdup(path) : NULL,
                                     .safeguards = safeguards,
                                     .call = call});
}

/* One that is still waiting will read the newest files anyway. */
void changes_hang_up(struct changes *changes)
{
    for (const struct change *change = STAILQ_FIRST(&changes->queue);
         change && (change = STAILQ_NEXT(change, link));)
        if (change->kind == CHANGE_RELOAD && !change->call)
            return;
    changes_reload(changes, NULL, (struct safeguards){.unattended = true}, NULL);
}

void changes_confirm(struct changes *changes, struct call *call)
{
    enqueue(changes, (struct change){.kind = CHANGE_CONFIRM, .call = call});
}

void changes_status(const struct changes *changes, json_t *status)
{
    if (changes->has_reverted)
        json_object_set_new(status, "reverted", json_true());
    if (changes->trial_ends)
        json_object_set_new(status, "reverts_in",
                            json_real(seconds_of(MAX(changes->trial_ends - clock_boot(), 0))));
}
