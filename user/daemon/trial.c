#include "daemon/trial.h"

#include <sys/param.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "daemon/detach_note.h"
#include "daemon/plausibility.h"
#include "daemon/trial_record.h"

struct trial {
    const struct paths *paths;
    struct trial_record record;
    struct snapshot current;
    struct snapshot rollback; /* during a trial; none if that came with the first start */
    bool is_detached;
    struct trial_status status;
};

struct trial *trial_new(const struct paths *paths)
{
    struct trial *trial = xcalloc(1, sizeof *trial);

    trial->paths = paths;
    return trial;
}

void trial_free(struct trial *trial)
{
    trial_record_clear(&trial->record);
    snapshot_clear(&trial->current);
    snapshot_clear(&trial->rollback);
    free(trial);
}

struct trial_status trial_status(const struct trial *trial)
{
    return trial->status;
}

static bool is_confirmed(const struct trial *trial, const struct snapshot *snapshot)
{
    return snapshot->policy && snapshot->manifest == trial->record.confirmed;
}

/* Brings the disk up to date, as far as it can be. */
static void save(struct trial *trial)
{
    const char *directory = trial->paths->state_dir;
    const struct snapshot *confirmed = trial->status.ends ? &trial->rollback : &trial->current;
    struct error failure = {0}, err;
    bool is_recorded = true;

    if (is_confirmed(trial, confirmed)) {
        if (snapshot_keep(confirmed, directory, &err) < 0)
            failure = err;
        is_recorded = trial_record_save_confirmed(&trial->record, &err) == 0;
        if (is_recorded)
            snapshots_sweep(directory, confirmed->manifest, trial->current.manifest);
        else
            failure = err;
    }
    trial->status.would_be_undone = false;
    if (trial_record_save_trial(&trial->record, &err) < 0) {
        failure = err;
        trial->status.would_be_undone = !is_recorded;
    }
    if (*failure.text && !*trial->status.unsaved.text)
        log_error("the confirmed policy is not kept, and saving is retried: %s", failure.text);
    trial->status.unsaved = failure;
}

static int enter(struct trial *trial, const struct trial_event *event, const struct snapshot *next,
                 struct rollout rollout, struct error *err)
{
    TRY(guard_check_policy(&rollout.guard, next->policy, err));
    TRY(event->apply(event->context, next->policy, &rollout, err));
    snapshot_assign(&trial->current, next);
    if (!rollout.trial_ends) {
        snapshot_clear(&trial->rollback);
        trial_record_end(&trial->record);
    }
    trial->is_detached = rollout.detached;
    trial->status.digest = words_printf("%s", json_text_at(next->manifest, "digest"));
    trial->status.ends = rollout.trial_ends;
    if (!rollout.detached)
        detach_note_set(trial->paths, false);
    return 0;
}

/* New lists and a confirmation leave the filter on or off as it is. */
static bool stays_detached(const struct trial *trial, const struct trial_event *event)
{
    return trial->is_detached && (event->kind == TRIAL_LISTS || event->kind == TRIAL_CONFIRM);
}

/* The files may have changed by the time that the policy is confirmed, which tries again. */
static void copy_early(const struct trial *trial, const struct snapshot *next)
{
    struct error ignored;

    snapshot_share_copies(next, trial->record.confirmed);
    snapshot_keep(next, trial->paths->state_dir, &ignored);
}

static void set_confirmed(struct trial *trial, const struct snapshot *snapshot)
{
    trial_record_unmark(&trial->record, snapshot->manifest, false);
    json_decref(EXCHANGE(trial->record.confirmed, json_incref(snapshot->manifest)));
}

static int adopt(struct trial *trial, const struct trial_event *event, const struct snapshot *next,
                 struct guard guard, struct error *err)
{
    struct rollout rollout = {.is_confirmed = true, .detached = stays_detached(trial, event)};
    struct error ignored;

    if (!rollout.detached)
        rollout.guard = guard;
    copy_early(trial, next);

    int code = enter(trial, event, next, rollout, err);
    if (code == -ELOCKOUT) {
        trial_record_withhold(&trial->record, next->manifest);
        trial_record_save_trial(&trial->record, &ignored);
    }
    TRY(code);
    set_confirmed(trial, &trial->current);
    trial_record_set_detached(&trial->record, false);
    save(trial);
    return 0;
}

/* False if there is none. */
static bool load_confirmed(const struct trial *trial, struct snapshot *confirmed)
{
    json_t *manifest = trial->record.confirmed;
    struct error err;

    if (manifest && snapshot_restore(manifest, trial->paths->state_dir, confirmed, &err) < 0)
        log_error("the last confirmed policy cannot come back: %s", err.text);
    return confirmed->policy;
}

/* The record goes first: a policy must never be in force on trial without it. */
static int try(struct trial *trial, const struct trial_event *event, const struct snapshot *next,
               nanos length, struct error *err)
{
    struct trial_record *record = &trial->record;
    AUTO_JSON *before = json_deep_copy(record->trial);
    AUTO_SNAPSHOT struct snapshot rollback = {0};
    struct error ignored;

    snapshot_assign(&rollback, trial->status.ends ? &trial->rollback : &trial->current);
    if (event->kind == TRIAL_START)
        load_confirmed(trial, &rollback);
    if (!trial->status.ends)
        trial_record_set_detached(record, trial->is_detached || !rollback.policy);
    trial_record_begin(record, next->manifest, length);
    copy_early(trial, next);

    struct rollout rollout = {.trial_ends = clock_boot() + length,
                              .rollback = rollback.policy,
                              .detached = stays_detached(trial, event)};
    int code = trial_record_save_trial(record, err) ?: enter(trial, event, next, rollout, err);
    if (code < 0) {
        json_decref(EXCHANGE(record->trial, json_incref(before)));
        trial_record_save_trial(record, &ignored);
        return code;
    }
    snapshot_assign(&trial->rollback, &rollback);
    save(trial);
    log_info("the policy is on trial: it is undone in %.0f s unless `rateweir confirm` comes",
             seconds_of(length));
    return 0;
}

static int restore(struct trial *trial, const struct trial_event *event,
                   const struct snapshot *snapshot, bool detached, struct error *err)
{
    TRY(enter(trial, event, snapshot, (struct rollout){.detached = detached}, err));
    save(trial);
    return 0;
}

static bool is_blank(const struct policy *policy)
{
    return text_trim(text_without_bom(policy->source)).length == 0;
}

static int read_file(const struct trial *trial, const struct trial_event *event,
                     struct snapshot *next, struct error *err)
{
    const struct policy *last = trial->current.policy;
    const char *path = event->path ?: last->path;

    TRY(policy_load(path, &next->policy, err));
    TRY(snapshot_describe(next, err));
    if (is_blank(next->policy) &&
        (last ? !is_blank(last)
              : event->safeguards.unattended && trial->record.confirmed &&
                    !same_digest(next->manifest, trial->record.confirmed)))
        return fail(err, -EINVAL, "%s is empty; to limit nothing, write {} in it", path);
    return 0;
}

static int reread_lists(const struct snapshot *last, struct snapshot *next, struct error *err)
{
    TRY(policy_parse(last->policy->path, last->policy->source, &next->policy, err));
    return snapshot_describe(next, err);
}

/* What is forced, or undoes itself, may be as odd as it likes. */
static int check_files(const struct trial_event *event, const struct snapshot *next,
                       const json_t *last, struct error *err)
{
    if (!event->safeguards.force && !event->safeguards.revert_after)
        TRY(plausibility_check(next, last, err));
    plausibility_warn(next, event->kind == TRIAL_START ? NULL : last);
    return 0;
}

/* Fails if it takes an operator's `reload` to put the policy in force. */
static int check_not_withheld(const struct trial *trial, const struct trial_event *event,
                              const struct snapshot *next, struct error *err)
{
    enum policy_state state = trial_record_judge(&trial->record, next->manifest);
    const char *path = next->policy->path;
    const char *whose = same_digest(next->manifest, trial->record.confirmed)
                            ? "a change of the lists or customers of "
                            : "";

    if (state == POLICY_UNCONFIRMED && *trial->record.damage.text)
        return fail(err, -EPERM, "%s", trial->record.damage.text);
    if (state == POLICY_UNCONFIRMED || (state == POLICY_WITHHELD && event->safeguards.unattended &&
                                        event->guard.count == 0 && !event->safeguards.force))
        return fail(err, -EPERM,
                    "%s%s was never confirmed; `rateweir reload %s` would put it in force", whose,
                    path, path);
    return 0;
}

/* Whoever happens to be logged in must not keep a service from coming back as it was. */
static bool is_routine_start(const struct trial *trial, const struct snapshot *next)
{
    enum policy_state state = trial_record_judge(&trial->record, next->manifest);
    struct stat file;

    if (trial->record.confirmed || state != POLICY_NEW)
        return state == POLICY_CONFIRMED;
    return stat(next->policy->path, &file) == 0 &&
           nanos_of_timespec(file.st_ctim) <= clock_wall() - clock_boot();
}

/* Sets `*is_unconfirmed` if that is why it fails. */
static int start_with_file(struct trial *trial, const struct trial_event *event,
                           struct snapshot *next, bool *is_unconfirmed, struct error *err)
{
    TRY(read_file(trial, event, next, err));

    nanos left = trial_record_time_left(&trial->record, next->manifest);
    trial->is_detached |= left && trial_record_is_detached(&trial->record);
    if (event->safeguards.revert_after || left) {
        plausibility_warn(next, NULL);
        return try(trial, event, next, event->safeguards.revert_after ?: left, err);
    }
    *is_unconfirmed = check_not_withheld(trial, event, next, err) < 0;
    if (*is_unconfirmed)
        return -EPERM;
    TRY(check_files(event, next, trial->record.confirmed, err));
    return adopt(trial, event, next,
                 event->safeguards.unattended && is_routine_start(trial, next) ? (struct guard){0}
                                                                               : event->guard,
                 err);
}

static int start(struct trial *trial, const struct trial_event *event, struct error *err)
{
    AUTO_SNAPSHOT struct snapshot next = {0}, confirmed = {0};
    bool is_unconfirmed = false;
    struct error later;

    TRY(trial_record_open(&trial->record, trial->paths, err));
    if (*trial->record.damage.text && !(event->safeguards.unattended && trial->record.confirmed))
        return fail(err, -EPROTO, "%s", trial->record.damage.text);
    trial->is_detached = detach_note_exists(trial->paths);

    int code = start_with_file(trial, event, &next, &is_unconfirmed, err);
    if (code == 0 || !(is_unconfirmed || event->safeguards.unattended))
        return code;
    /* Two policies may not fit in memory. */
    if (!is_unconfirmed)
        snapshot_clear(&next);
    if (!load_confirmed(trial, &confirmed) && !is_unconfirmed)
        return code;

    bool detached =
        !confirmed.policy || (is_unconfirmed && trial_record_is_detached(&trial->record));
    if (restore(trial, event, confirmed.policy ? &confirmed : &next, detached, &later) < 0) {
        *err = is_unconfirmed ? later : *err;
        return code;
    }
    trial->status.has_reverted = is_unconfirmed;
    error_set(&trial->status.fallback, "%s%s%s: %s",
              confirmed.policy ? "running the last confirmed policy" : "",
              confirmed.policy && detached ? ", and " : "", detached ? "filtering no packets" : "",
              err->text);
    log_error("%s", trial->status.fallback.text);
    return 0;
}

static nanos time_left(const struct trial *trial)
{
    return MAX(trial->status.ends - clock_boot(), 1);
}

/* A terminal sends SIGHUP when its SSH connection dies, which is just what a bad policy causes. */
static int reload(struct trial *trial, const struct trial_event *event, struct error *err)
{
    const struct safeguards *safeguards = &event->safeguards;
    AUTO_SNAPSHOT struct snapshot next = {0};

    TRY(read_file(trial, event, &next, err));
    if (safeguards->unattended && !safeguards->revert_after && !trial->status.ends)
        TRY(check_not_withheld(trial, event, &next, err));
    TRY(check_files(event, &next, trial->current.manifest, err));
    if (safeguards->revert_after || (safeguards->unattended && trial->status.ends))
        TRY(try(trial, event, &next, safeguards->revert_after ?: time_left(trial), err));
    else
        TRY(adopt(trial, event, &next, event->guard, err));
    trial->status.has_reverted = false;
    trial->status.fallback = (struct error){0};
    return 0;
}

static bool share_files(const json_t *one, const json_t *other)
{
    const char *key;
    json_t *file;

    json_object_foreach (manifest_files(one), key, file) {
        const json_t *like = json_object_get(manifest_files(other), key);

        if (like && !same_digest(file, like))
            return false;
    }
    return true;
}

/* Unless lists are what is on trial, new ones are not to be undone with it. */
static void renew_rollback(struct trial *trial, const struct trial_event *event)
{
    AUTO_SNAPSHOT struct snapshot renewed = {0};
    struct error err;

    if (!is_confirmed(trial, &trial->rollback) ||
        !share_files(trial->current.manifest, trial->rollback.manifest))
        return;
    if (reread_lists(&trial->rollback, &renewed, &err) < 0 ||
        check_not_withheld(trial, event, &renewed, &err) < 0 ||
        check_files(event, &renewed, trial->rollback.manifest, &err) < 0 ||
        guard_check_policy(&event->guard, renewed.policy, &err) < 0) {
        log_warning("the policy that the trial goes back to keeps its old lists: %s", err.text);
        return;
    }
    set_confirmed(trial, &renewed);
    snapshot_assign(&trial->rollback, &renewed);
    save(trial);
}

static int reload_lists(struct trial *trial, const struct trial_event *event, struct error *err)
{
    AUTO_SNAPSHOT struct snapshot next = {0};

    TRY(reread_lists(&trial->current, &next, err));
    TRY(check_files(event, &next, trial->current.manifest, err));
    if (event->safeguards.revert_after)
        return try(trial, event, &next, event->safeguards.revert_after, err);
    if (trial->status.ends) {
        renew_rollback(trial, event);
        return try(trial, event, &next, time_left(trial), err);
    }
    if (!is_confirmed(trial, &trial->current))
        return restore(trial, event, &next, true, err);
    TRY(check_not_withheld(trial, event, &next, err));
    TRY(adopt(trial, event, &next, event->guard, err));
    if (file_holds(next.policy->path, next.policy->source)) {
        trial->status.has_reverted = false;
        trial->status.fallback = (struct error){0};
    }
    return 0;
}

static int confirm(struct trial *trial, const struct trial_event *event, struct error *err)
{
    if (!trial->status.ends)
        return 0;
    TRY(adopt(trial, event, &trial->current, (struct guard){0}, err));
    trial->status.has_reverted = false;
    return 0;
}

static int tick(struct trial *trial, const struct trial_event *event, struct error *err)
{
    bool detached = trial_record_is_detached(&trial->record);

    if (!trial->status.ends || clock_boot() < trial->status.ends) {
        if (*trial->status.unsaved.text || trial_record_is_missing(&trial->record))
            save(trial);
        return 0;
    }
    TRY(restore(trial, event, trial->rollback.policy ? &trial->rollback : &trial->current, detached,
                err));
    trial->status.has_reverted = true;
    if (detached)
        log_warning("not confirmed in time: the packet filter is off");
    else
        log_warning("not confirmed in time: back to %s as it was before",
                    trial->current.policy->path);
    return 0;
}

int trial_handle(struct trial *trial, const struct trial_event *event, struct error *err)
{
    static int (*const handlers[])(struct trial *, const struct trial_event *, struct error *) = {
        [TRIAL_START] = start,     [TRIAL_RELOAD] = reload, [TRIAL_LISTS] = reload_lists,
        [TRIAL_CONFIRM] = confirm, [TRIAL_TICK] = tick,
    };
    int code = handlers[event->kind](trial, event, err);

    /* A start may have failed because the directory is another daemon's. */
    if (code < 0 && event->kind != TRIAL_START && !*trial->status.unsaved.text)
        snapshots_sweep(trial->paths->state_dir, trial->record.confirmed, trial->current.manifest);
    return code;
}

void trial_note_detach(struct trial *trial)
{
    trial->is_detached = true;
    detach_note_set(trial->paths, true);
    if (trial->status.ends) {
        trial_record_set_detached(&trial->record, true);
        save(trial);
    }
}

/* With no confirmed policy to run in its place, the next start by hand may take this one. */
void trial_note_interrupt(struct trial *trial)
{
    struct error err;

    if (!trial->current.policy)
        return;
    detach_note_set(trial->paths, true);
    trial_record_end(&trial->record);
    if (!trial->record.confirmed)
        trial_record_unmark(&trial->record, trial->current.manifest, true);
    if (trial_record_save_trial(&trial->record, &err) < 0)
        log_error("%s", err.text);
}
