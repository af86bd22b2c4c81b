/*
 * A policy together with the lists and customers that it was read with. Its manifest, in JSON,
 * identifies them and names their copies in the state directory:
 *
 *     {"path", "digest", "copy", "checksum", "files": {KEY: {"digest", "copy", "checksum", ...}}}
 *
 * A digest is of the original, and a checksum of the copy. A file of secret keys has no copy, and
 * is read as it then is.
 */
#pragma once

#include "base/json.h"
#include "policy/policy.h"

/* All zeros is none. */
struct snapshot {
    struct policy *policy;
    json_t *manifest;
};

void snapshot_clear(struct snapshot *snapshot);
#define AUTO_SNAPSHOT CLEANUP(snapshot_clear)

/* Releases what `snapshot` had, and holds what `other` has. */
void snapshot_assign(struct snapshot *snapshot, const struct snapshot *other);

/* Gives a policy that has just been read its manifest. Fails if a file has changed meanwhile. */
int snapshot_describe(struct snapshot *snapshot, struct error *err);

/* Spares the writing of those copies that another manifest, which may be NULL, has already. */
void snapshot_share_copies(const struct snapshot *snapshot, const json_t *other);

/* Writes the copies that the directory lacks. */
int snapshot_keep(const struct snapshot *snapshot, const char *directory, struct error *err);

/* Reads the policy back from its copies, or from those of its own files that have not changed. */
int snapshot_restore(json_t *manifest, const char *directory, struct snapshot *snapshot,
                     struct error *err);

/* Removes every copy that neither manifest names. */
void snapshots_sweep(const char *directory, const json_t *one, const json_t *other);

static inline json_t *manifest_files(const json_t *manifest)
{
    return json_object_get(manifest, "files");
}

/* Of a manifest's policy, or of one of its files. */
static inline bool same_digest(const json_t *one, const json_t *other)
{
    return json_equal(json_object_get(one, "digest"), json_object_get(other, "digest"));
}
