#include "daemon/snapshot.h"

#include <dirent.h>
#include <inttypes.h>
#include <sodium.h>
#include <xxhash.h>

#include "base/compression.h"
#include "base/file.h"
#include "policy/customers/customer_copy.h"

#define COPY_PREFIX "copy-"

DEFINE_CLEANUP(XXH3_state_t *, XXH3_freeState)

void snapshot_clear(struct snapshot *snapshot)
{
    policy_release_cleanup(&snapshot->policy);
    json_decref(snapshot->manifest);
    *snapshot = (struct snapshot){0};
}

void snapshot_assign(struct snapshot *snapshot, const struct snapshot *other)
{
    struct snapshot held = {other->policy ? policy_hold(other->policy) : NULL,
                            json_incref(other->manifest)};

    snapshot_clear(snapshot);
    *snapshot = held;
}

struct file_summary {
    struct words digest;
    bool ends_in_line; /* its last line has no line break */
};

static struct words hash_words(XXH128_hash_t hash)
{
    return words_printf("%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

/* Also writes what it reads to `copy`, unless that is NULL. */
static int read_through(const char *path, FILE *copy, struct file_summary *summary,
                        struct error *err)
{
    CLEANUP(XXH3_freeState_cleanup) XXH3_state_t *hash = must(XXH3_createState());
    AUTO_INPUT struct input *input = NULL;
    struct text bytes;

    *summary = (struct file_summary){0};
    XXH3_128bits_reset(hash);
    TRY(input_open(path, &input, err));
    TRY(input_peek(input, 2, &bytes, err));

    /* Its checksum has shown that it is whole. */
    bool is_gzip = starts_gzip(bytes);
    for (;; input_skip(input, bytes.length)) {
        TRY(input_peek(input, 1, &bytes, err));
        if (bytes.length == 0)
            break;
        XXH3_128bits_update(hash, bytes.data, bytes.length);
        summary->ends_in_line = !is_gzip && !strchr("\r\n", bytes.data[bytes.length - 1]);
        if (copy)
            fwrite(bytes.data, 1, bytes.length, copy);
    }
    summary->digest = hash_words(XXH3_128bits_digest(hash));
    return 0;
}

static bool has_digest(const char *path, const char *digest)
{
    struct file_summary summary;
    struct error ignored;

    return read_through(path, NULL, &summary, &ignored) == 0 &&
           strcmp(summary.digest.text, digest) == 0;
}

/* The attribute whose values the file's copy must not hold, or NULL. */
static const char *secret_of(const struct policy *policy, const struct data_file *file)
{
    const struct request_policy *requests = &policy->requests;
    int slot = customers_secret_slot(&requests->customers, &requests->slots);

    return file->holds_customers && slot != NO_SLOT ? requests->slots.names[slot] : NULL;
}

static int describe_file(const struct policy *policy, const struct data_file *file, json_t *files,
                         struct error *err)
{
    const char *secret = secret_of(policy, file);
    struct file_summary summary;

    TRY(read_through(file->path, NULL, &summary, err));
    TRY(data_file_check_unchanged(file, err));

    AUTO_FREE char *copy =
        xasprintf(COPY_PREFIX "%s%s%s", summary.digest.text, secret ? "-" : "", secret ?: "");
    json_object_set_new(files, file->key,
                        json_pack("{ss ss ss sI sf sb}", "digest", summary.digest.text, "copy",
                                  copy, "checksum", secret ? "" : summary.digest.text, "entries",
                                  (json_int_t)file->entries, "wide_share", file->wide_share,
                                  "ends_in_line", summary.ends_in_line));
    return 0;
}

int snapshot_describe(struct snapshot *snapshot, struct error *err)
{
    const struct policy *policy = snapshot->policy;
    const struct map *files = &policy->lists.files.map;
    struct words checksum = hash_words(XXH3_128bits(policy->source.data, policy->source.length));
    uint8_t digest[crypto_hash_sha256_BYTES];
    struct words hex;

    crypto_hash_sha256(digest, (const uint8_t *)policy->source.data, policy->source.length);
    sodium_bin2hex(hex.text, sizeof hex.text, digest, sizeof digest);
    snapshot->manifest = json_pack(
        "{so ss ss ss s{}}", "path", json_of_string(policy->path), "digest", hex.text, "copy",
        words_printf(COPY_PREFIX "%s", checksum.text).text, "checksum", checksum.text, "files");
    MAP_FOREACH (const struct data_file *, file, files)
        TRY(describe_file(policy, file, manifest_files(snapshot->manifest), err));
    return 0;
}

void snapshot_share_copies(const struct snapshot *snapshot, const json_t *other)
{
    const char *key;
    json_t *entry;

    json_object_foreach (manifest_files(snapshot->manifest), key, entry) {
        const json_t *like = json_object_get(manifest_files(other), key);

        if (strcmp(json_text_at(entry, "copy"), json_text_at(like, "copy")) == 0)
            json_object_set(entry, "checksum", json_object_get(like, "checksum"));
    }
}

/* `entry` is a manifest, or one of its files. */
static char *copy_path(const char *directory, const json_t *entry)
{
    return xasprintf("%s/%s", directory, json_text_at(entry, "copy"));
}

static int write_copy(const struct policy *policy, const struct data_file *file, const char *path,
                      struct error *err)
{
    AUTO_ATOMIC_FILE struct atomic_file draft = {0};
    struct file_summary unused;

    TRY(atomic_file_open(path, &draft, err));
    TRY(secret_of(policy, file)
            ? customer_file_copy(file->path, &policy->requests, draft.stream, err)
            : read_through(file->path, draft.stream, &unused, err));
    TRY(data_file_check_unchanged(file, err));
    return atomic_file_commit(&draft, err);
}

static int keep_file(const struct policy *policy, const struct data_file *file, json_t *entry,
                     const char *directory, struct error *err)
{
    AUTO_FREE char *path = copy_path(directory, entry);
    const char *checksum = json_text_at(entry, "checksum");
    struct file_summary summary;

    if (file->holds_secrets || (*checksum && has_digest(path, checksum)))
        return 0;
    TRY(write_copy(policy, file, path, err));
    TRY(read_through(path, NULL, &summary, err));
    json_set_text(entry, "checksum", summary.digest.text);
    return 0;
}

int snapshot_keep(const struct snapshot *snapshot, const char *directory, struct error *err)
{
    const struct map *files = &snapshot->policy->lists.files.map;
    AUTO_FREE char *path = copy_path(directory, snapshot->manifest);

    TRY(directory_make(directory, 0700, err));
    if (!file_holds(path, snapshot->policy->source))
        TRY(file_replace(path, snapshot->policy->source, err));
    MAP_FOREACH (const struct data_file *, file, files)
        TRY(keep_file(snapshot->policy, file,
                      json_object_get(manifest_files(snapshot->manifest), file->key), directory,
                      err));
    return 0;
}

/* NULL if it is missing or damaged. */
static char *sound_copy(const char *directory, const json_t *entry)
{
    AUTO_FREE char *path = copy_path(directory, entry);

    return has_digest(path, json_text_at(entry, "checksum")) ? TAKE(path) : NULL;
}

static int fail_lost(const char *path, struct error *err)
{
    return fail(err, -ENOENT, "%s has changed, and its copy is missing or damaged", path);
}

static int check_originals(const struct policy *policy, const json_t *manifest,
                           const json_t *copies, struct error *err)
{
    const struct map *files = &policy->lists.files.map;

    MAP_FOREACH (const struct data_file *, file, files) {
        const json_t *entry = json_object_get(manifest_files(manifest), file->key);

        if (!file->holds_secrets && !json_object_get(copies, file->key) &&
            !has_digest(file->path, json_text_at(entry, "digest")))
            return fail_lost(file->path, err);
    }
    return 0;
}

int snapshot_restore(json_t *manifest, const char *directory, struct snapshot *snapshot,
                     struct error *err)
{
    const char *path = json_text_at(manifest, "path"), *key;
    AUTO_FREE char *copy = sound_copy(directory, manifest), *source = NULL;
    AUTO_JSON *copies = json_object();
    AUTO_POLICY struct policy *policy = NULL;
    json_t *entry;
    size_t length;

    if (!copy && !has_digest(path, json_text_at(manifest, "checksum")))
        return fail_lost(path, err);
    TRY(file_read(copy ?: path, MAX_DOCUMENT_BYTES, &source, &length, err));
    json_object_foreach (manifest_files(manifest), key, entry) {
        AUTO_FREE char *found = sound_copy(directory, entry);

        if (found)
            json_object_set_new(copies, key, json_string_nocheck(found));
    }
    TRY(policy_parse_copy(path, (struct text){source, length}, copies, &policy, err));
    TRY(check_originals(policy, manifest, copies, err));
    snapshot_assign(snapshot, &(struct snapshot){policy, manifest});
    return 0;
}

static void add_names(const json_t *manifest, json_t *names)
{
    const char *key;
    json_t *entry;

    json_object_set(names, json_text_at(manifest, "copy"), json_true());
    json_object_foreach (manifest_files(manifest), key, entry)
        json_object_set(names, json_text_at(entry, "copy"), json_true());
}

void snapshots_sweep(const char *directory, const json_t *one, const json_t *other)
{
    AUTO_CLOSEDIR DIR *listing = opendir(directory);
    AUTO_JSON *wanted = json_object();

    add_names(one, wanted);
    add_names(other, wanted);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (string_after(entry->d_name, COPY_PREFIX) && !json_object_get(wanted, entry->d_name))
            unlinkat(dirfd(listing), entry->d_name, 0);
}
