#include "base/file_stamps.h"

#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/memory.h"

/* All zeros for what is not a regular file. A change of owner or mode also moves `changed`. */
struct version {
    uint64_t device, inode;
    int64_t size;
    nanos changed;
};

struct file_stamp {
    char *path;
    struct version version;
};

static _Thread_local struct file_stamps *recording;

static struct version version_of(const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return (struct version){0};
    return (struct version){status.st_dev, status.st_ino, status.st_size,
                            nanos_of_timespec(status.st_ctim)};
}

void file_stamps_clear(struct file_stamps *stamps)
{
    for (size_t i = 0; i < stamps->count; i++)
        free(stamps->items[i].path);
    free(stamps->items);
    *stamps = (struct file_stamps){0};
}

const char *file_stamps_path(const struct file_stamps *stamps, size_t index)
{
    return stamps->items[index].path;
}

static void add(struct file_stamps *stamps, const char *path, struct version version)
{
    for (size_t i = 0; i < stamps->count; i++)
        if (strcmp(stamps->items[i].path, path) == 0)
            return;
    *APPEND(stamps->items, stamps->count) = (struct file_stamp){xstrdup(path), version};
}

void file_stamps_record(struct file_stamps *stamps)
{
    recording = stamps;
}

void file_stamps_note(const char *path)
{
    if (recording)
        add(recording, path, version_of(path));
}

void file_stamps_merge(struct file_stamps *stamps, struct file_stamps *from)
{
    for (size_t i = 0; i < from->count; i++)
        add(stamps, from->items[i].path, from->items[i].version);
    file_stamps_clear(from);
}

bool file_stamps_renew(struct file_stamps *stamps)
{
    bool has_changed = false;

    for (size_t i = 0; i < stamps->count; i++) {
        struct file_stamp *stamp = &stamps->items[i];
        struct version before = EXCHANGE(stamp->version, version_of(stamp->path));

        has_changed |= memcmp(&before, &stamp->version, sizeof before) != 0;
    }
    return has_changed;
}
