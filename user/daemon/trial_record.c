#include "daemon/trial_record.h"

#include <math.h>

#include "base/file.h"
#include "base/log.h"
#include "daemon/confirmed_v1.h"

/* Of both files. Version 1 had no confirmed.json, and its trial.json had no "marks". */
enum { RECORD_VERSION = 2 };
/* Years of trials. Beyond it the oldest mark is forgotten. */
enum { MAX_MARKS = 4096 };

#define UNCONFIRMED "unconfirmed"
#define WITHHELD "withheld"

static char *path_of(const struct trial_record *record, const char *name)
{
    return xasprintf("%s/%s.json", record->paths->state_dir, name);
}

static json_t *marks_of(const struct trial_record *record)
{
    return json_object_get(record->trial, "marks");
}

static json_t *blank_trial(void)
{
    return json_pack("{s{}}", "marks");
}

/* Returns the file's version, or 0 if there is none to read. */
static int load(const char *path, json_t **content, struct error *err)
{
    *content = json_load_file(path, 0, NULL);

    uint64_t version = json_count_at(*content, "version");
    if (version > RECORD_VERSION)
        return fail(err, -EPROTO,
                    "%s is from a later version of Rateweir; upgrade, or move the file away to "
                    "start without it",
                    path);
    json_object_del(*content, "version");
    return (int)version;
}

static int open_trial(struct trial_record *record, struct error *err)
{
    AUTO_FREE char *path = path_of(record, "trial");
    int version = load(path, &record->trial, err);

    TRY(version);
    if (version == 1)
        json_object_set_new(record->trial, "marks",
                            json_pack("{ss}", json_text_at(record->trial, "digest"), UNCONFIRMED));
    if (!version || !json_is_object(marks_of(record))) {
        json_decref(EXCHANGE(record->trial, blank_trial()));
        if (access(path, F_OK) == 0)
            error_set(&record->damage,
                      "%s, which tells of unconfirmed policies, is damaged or from a later "
                      "version; remove it if the policy is right",
                      path);
    }
    return 0;
}

static int open_confirmed(struct trial_record *record, struct error *err)
{
    AUTO_FREE char *path = path_of(record, "confirmed");
    AUTO_JSON *manifest = NULL;
    AUTO_SNAPSHOT struct snapshot old = {0};
    int version = load(path, &manifest, err);

    TRY(version);
    if (version && json_is_object(manifest_files(manifest))) {
        record->confirmed = TAKE(manifest);
    } else if (access(path, F_OK) == 0) {
        log_error("%s is damaged, so there is no confirmed policy to go back to", path);
    } else if ((old.policy = confirmed_v1_read(record->paths)) &&
               snapshot_describe(&old, err) == 0) {
        record->confirmed = json_incref(old.manifest);
        if (snapshot_keep(&old, record->paths->state_dir, err) < 0 ||
            trial_record_save_confirmed(record, err) < 0)
            log_warning("cannot keep the last confirmed policy: %s", err->text);
    }
    return 0;
}

int trial_record_open(struct trial_record *record, const struct paths *paths, struct error *err)
{
    *record = (struct trial_record){.paths = paths};
    TRY(open_trial(record, err));
    return open_confirmed(record, err);
}

void trial_record_clear(struct trial_record *record)
{
    json_decref(record->confirmed);
    json_decref(record->trial);
}

/* The marks that the policy's parts would have, as an object's keys. Beside a manifest `base`, only
 * those of the parts that replace one of its own. */
static json_t *parts_of(const json_t *manifest, const json_t *base, bool all)
{
    json_t *parts = json_object(), *file;
    const char *key;

    if (all || !same_digest(manifest, base))
        json_object_set(parts, json_text_at(manifest, "digest"), json_true());
    json_object_foreach (manifest_files(manifest), key, file) {
        const json_t *before = json_object_get(manifest_files(base), key);
        AUTO_FREE char *part = xasprintf("%s %s", json_text_at(file, "digest"), key);

        if (all || (before && !same_digest(file, before)))
            json_object_set(parts, part, json_true());
    }
    return parts;
}

enum policy_state trial_record_judge(const struct trial_record *record, const json_t *manifest)
{
    AUTO_JSON *parts = parts_of(manifest, NULL, true);
    AUTO_JSON *confirmed = parts_of(record->confirmed, NULL, true);
    enum policy_state worst = POLICY_CONFIRMED;
    const char *part;
    json_t *unused;

    json_object_foreach (parts, part, unused) {
        const char *mark = json_text_at(marks_of(record), part);

        if (json_object_get(confirmed, part))
            continue;
        if (*record->damage.text || strcmp(mark, UNCONFIRMED) == 0)
            return POLICY_UNCONFIRMED;
        worst = *mark || worst == POLICY_WITHHELD ? POLICY_WITHHELD : POLICY_NEW;
    }
    return worst;
}

nanos trial_record_time_left(const struct trial_record *record, const json_t *manifest)
{
    /* The wall clock may have stepped back. */
    double seconds = fmin(json_number_at(record->trial, "ends") - seconds_of(clock_wall()),
                          json_number_at(record->trial, "length"));

    if (!same_digest(record->trial, manifest))
        return 0;
    return (nanos)(fmax(fmin(seconds, seconds_of(MAX_DURATION)), 0) * SECOND);
}

bool trial_record_is_detached(const struct trial_record *record)
{
    return json_flag_at(record->trial, "detached");
}

static void mark(struct trial_record *record, const json_t *manifest, const char *word)
{
    AUTO_JSON *parts = parts_of(manifest, record->confirmed, false);
    json_t *marks = marks_of(record), *unused;
    const char *part;

    json_object_foreach (parts, part, unused)
        if (strcmp(json_text_at(marks, part), UNCONFIRMED) != 0)
            json_set_text(marks, part, word);
    while (json_object_size(marks) > MAX_MARKS)
        json_object_del(marks, json_object_iter_key(json_object_iter(marks)));
}

void trial_record_begin(struct trial_record *record, const json_t *manifest, nanos length)
{
    mark(record, manifest, UNCONFIRMED);
    json_object_update_new(
        record->trial, json_pack("{ss sf sf}", "digest", json_text_at(manifest, "digest"), "ends",
                                 seconds_of(clock_wall() + length), "length", seconds_of(length)));
}

void trial_record_end(struct trial_record *record)
{
    json_object_del(record->trial, "digest");
    json_object_del(record->trial, "ends");
    json_object_del(record->trial, "length");
}

void trial_record_set_detached(struct trial_record *record, bool is_detached)
{
    if (is_detached)
        json_object_set(record->trial, "detached", json_true());
    else
        json_object_del(record->trial, "detached");
}

void trial_record_withhold(struct trial_record *record, const json_t *manifest)
{
    if (!*record->damage.text)
        mark(record, manifest, WITHHELD);
}

void trial_record_unmark(struct trial_record *record, const json_t *manifest, bool withhold)
{
    AUTO_JSON *parts = parts_of(manifest, NULL, true);
    const char *part;
    json_t *unused;

    /* The damaged file goes once somebody has decided on a policy. */
    if (*record->damage.text && trial_record_judge(record, manifest) != POLICY_CONFIRMED)
        record->damage = (struct error){0};
    json_object_foreach (parts, part, unused)
        if (json_object_del(marks_of(record), part) == 0 && withhold)
            json_set_text(marks_of(record), part, WITHHELD);
}

static char *text_for(json_t *content)
{
    AUTO_JSON *versioned = json_pack("{si}", "version", RECORD_VERSION);

    json_object_update(versioned, content);
    return must(json_dumps(versioned, JSON_STYLE));
}

bool trial_record_is_missing(const struct trial_record *record)
{
    AUTO_FREE char *path = path_of(record, "confirmed"), *text = text_for(record->confirmed);

    return record->confirmed && !file_holds(path, text_of(text));
}

static int save(const struct trial_record *record, const char *name, json_t *content,
                struct error *err)
{
    AUTO_FREE char *path = path_of(record, name), *text = text_for(content);

    if (file_holds(path, text_of(text)))
        return 0;
    TRY(directory_make(record->paths->state_dir, 0700, err));
    return file_replace(path, text_of(text), err);
}

int trial_record_save_trial(const struct trial_record *record, struct error *err)
{
    AUTO_FREE char *path = path_of(record, "trial");
    AUTO_JSON *blank = blank_trial();

    if (!json_equal(record->trial, blank))
        return save(record, "trial", record->trial, err);
    return *record->damage.text ? 0 : file_remove(path, err);
}

int trial_record_save_confirmed(const struct trial_record *record, struct error *err)
{
    TRY(save(record, "confirmed", record->confirmed, err));
    confirmed_v1_remove(record->paths);
    return 0;
}
