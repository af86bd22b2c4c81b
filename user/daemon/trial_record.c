#include "daemon/trial_record.h"

#include <math.h>
#include <sodium.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"

/* Of both files. The copy is a line of JSON, then the policy's text. */
enum {
    RECORD_VERSION = 1
};
enum {
    MAX_COPY_BYTES = 64 << 20
};

static char *record_path(const struct paths *paths)
{
    return xasprintf("%s/trial.json", paths->state_dir);
}

static char *copy_path(const struct paths *paths)
{
    return xasprintf("%s.confirmed", paths->socket);
}

static struct words digest_of(const struct policy *policy)
{
    uint8_t digest[crypto_hash_sha256_BYTES];
    struct words hex;

    crypto_hash_sha256(digest, (const uint8_t *)policy->source.data, policy->source.length);
    sodium_bin2hex(hex.text, sizeof hex.text, digest, sizeof digest);
    return hex;
}

static int save(const char *path, json_t *header, struct text body, struct error *err)
{
    AUTO_JSON *owned = header;
    AUTO_FREE char *content = NULL;
    size_t length;
    FILE *out = must(open_memstream(&content, &length));

    json_object_set_new(owned, "version", json_integer(RECORD_VERSION));
    json_dumpf(owned, out, JSON_STYLE);
    fputc('\n', out);
    fwrite(body.data, 1, body.length, out);
    fclose(out);
    return file_replace(path, (struct text){content, length}, err);
}

static int save_copy(const struct paths *paths, const struct policy *policy, struct error *err)
{
    AUTO_FREE char *path = copy_path(paths);

    return save(path, json_pack("{so}", "path", json_of_bytes(policy->path, strlen(policy->path))),
                policy->source, err);
}

int trial_record_begin(const struct paths *paths, const struct policy *policy, nanos length,
                       const struct policy *confirmed, struct error *err)
{
    AUTO_FREE char *path = record_path(paths);

    if (confirmed)
        TRY(save_copy(paths, confirmed, err));
    TRY(directory_make(paths->state_dir, 0700, err));
    return save(path,
                json_pack("{ss sf sf}", "digest", digest_of(policy).text, "ends",
                          seconds_of(clock_wall() + length), "length", seconds_of(length)),
                TEXT(""), err);
}

void trial_record_end(const struct paths *paths, const struct policy *confirmed)
{
    AUTO_FREE char *record = record_path(paths), *copy = copy_path(paths);
    struct error err;

    unlink(record);
    if (!confirmed || !confirmed->packets.interface_count)
        unlink(copy);
    else if (save_copy(paths, confirmed, &err))
        log_warning("a later `run --revert-after` cannot come back to this policy: %s", err.text);
}

int trial_record_find(const struct paths *paths, const struct policy *policy, nanos *left,
                      struct error *err)
{
    AUTO_FREE char *path = record_path(paths);
    AUTO_JSON *record = json_load_file(path, 0, NULL);

    if (access(path, F_OK) == 0 && json_count_at(record, "version") != RECORD_VERSION)
        return fail(err, -EPROTO,
                    "%s, which tells of an unconfirmed policy, is damaged or from a later version; "
                    "remove it if the policy is right",
                    path);
    if (strcmp(json_text_at(record, "digest"), digest_of(policy).text) != 0)
        return false;

    /* The wall clock may have stepped back. */
    double seconds = fmin(json_number_at(record, "ends") - seconds_of(clock_wall()),
                          json_number_at(record, "length"));
    *left = (nanos)(fmax(fmin(seconds, seconds_of(MAX_DURATION)), -1) * SECOND);
    return true;
}

struct policy *trial_record_confirmed(const struct paths *paths)
{
    AUTO_FREE char *path = copy_path(paths), *content = NULL;
    struct policy *policy = NULL;
    struct text source = {0};
    struct error err;

    if (file_read(path, MAX_COPY_BYTES, &content, &source.length, &err))
        return NULL;
    source.data = content;

    struct text line = text_cut(&source, '\n');
    AUTO_JSON *header = json_loadb(line.data, line.length, 0, NULL);
    if (json_count_at(header, "version") != RECORD_VERSION || !source.data)
        log_warning("%s is damaged, or from a later version", path);
    else if (policy_parse(json_text_at(header, "path"), source, &policy, &err))
        log_warning("the last confirmed policy no longer loads: %s", err.text);
    return policy;
}
