#include "daemon/trial_record.h"

#include <fcntl.h>
#include <math.h>
#include <sodium.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/log.h"

/* Of both files. The copy is a line of JSON, then the policy's text. */
enum { RECORD_VERSION = 1 };
enum { MAX_COPY_BYTES = 64 << 20 };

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

/* The lists' files are not copied, so the copy stands only for as long as they hold the same. */
static json_t *lists_digest(const struct policy *policy)
{
    const struct packet_policy *packets = &policy->packets;
    uint64_t digest = 0;

    for (size_t i = 0; i < SIDES * (packets->rule_count + 1); i++) {
        const struct address_set *set =
            i >= SIDES ? packets->rules[i / SIDES - 1].match.addresses[i % SIDES]
            : i        ? &policy->deny
                       : &policy->allow;

        if (set && set->count)
            digest =
                hash_join(digest + i, hash_stable((struct text){(const char *)set->ranges,
                                                                set->count * sizeof *set->ranges}));
    }
    return json_integer((json_int_t)digest);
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

    return save(path,
                json_pack("{soso}", "path", json_of_bytes(policy->path, strlen(policy->path)),
                          "lists", lists_digest(policy)),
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

/* If a power cut brought the record back, a confirmed policy would be undone. */
static void remove_record(const struct paths *paths)
{
    AUTO_FREE char *path = record_path(paths);
    AUTO_CLOSE int directory = open(paths->state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (unlink(path) == 0)
        fsync(directory);
}

char *trial_record_save(const struct paths *paths)
{
    AUTO_FREE char *path = record_path(paths);
    char *content = NULL;
    struct error unused;
    size_t length;

    file_read(path, MAX_COPY_BYTES, &content, &length, &unused);
    return content;
}

void trial_record_restore(const struct paths *paths, const char *saved)
{
    AUTO_FREE char *path = record_path(paths);
    struct error err;

    if (!saved)
        remove_record(paths);
    else if (file_replace(path, text_of(saved), &err))
        log_error("%s", err.text);
}

void trial_record_forget_confirmed(const struct paths *paths)
{
    AUTO_FREE char *copy = copy_path(paths);

    unlink(copy);
}

void trial_record_end(const struct paths *paths, const struct policy *confirmed)
{
    struct error err;

    remove_record(paths);
    if (!confirmed || !confirmed->packets.interface_count)
        trial_record_forget_confirmed(paths);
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

bool trial_record_is_news(const struct paths *paths, const char *policy_path)
{
    AUTO_FREE char *copy = copy_path(paths);
    nanos known_at = clock_wall() - clock_boot();
    struct stat file;

    if (stat(copy, &file) == 0)
        known_at = nanos_of_timespec(file.st_mtim);
    return stat(policy_path, &file) == 0 && nanos_of_timespec(file.st_ctim) > known_at;
}

struct policy *trial_record_confirmed(const struct paths *paths)
{
    AUTO_FREE char *path = copy_path(paths), *content = NULL;
    AUTO_POLICY struct policy *policy = NULL;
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

    AUTO_JSON *lists = policy ? lists_digest(policy) : NULL;
    if (!policy || json_equal(lists, json_object_get(header, "lists")))
        return TAKE(policy);
    log_warning("the last confirmed policy cannot come back: its address lists have changed");
    return NULL;
}
