#include "packet/pins.h"

#include <bpf/bpf.h>
#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/memory.h"

static const char *const prefixes[PIN_KINDS] = {"link-", "program-", "fallback-", "ingress-",
                                                "egress-"};

/* bpffs refuses a dot in a name, and the kernel refuses a colon in an interface's. */
static struct words replaced(struct words name, char from, char to)
{
    for (char *at = name.text; (at = strchr(at, from));)
        *at = to;
    return name;
}

/* Judges a directory that is not there yet by its nearest ancestor. */
static int check_bpffs(const char *directory, const char *ancestor, struct error *err)
{
    AUTO_FREE char *parent = path_directory(ancestor);
    struct statfs found;

    if (statfs(ancestor, &found) == 0) {
        if ((uint32_t)found.f_type == BPF_FS_MAGIC)
            return 0;
        return fail(err, -ENOTSUP,
                    "the pin directory %s is not on a bpffs; mount one with "
                    "`mount -t bpf bpf /sys/fs/bpf`, or name one with --pin-dir",
                    directory);
    }
    if (errno != ENOENT || strcmp(parent, ancestor) == 0)
        return fail_errno(err, "cannot use the pin directory %s (see --pin-dir)", directory);
    return check_bpffs(directory, parent, err);
}

int pins_lock(const char *directory, int *lock, struct error *err)
{
    TRY(check_bpffs(directory, directory, err));
    TRY(directory_make(directory, 0700, err));

    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, "cannot open the pin directory %s", directory);
    if (flock(fd, LOCK_EX | LOCK_NB))
        return fail(
            err, -EBUSY,
            "another daemon is using the pin directory %s; give each its own with --pin-dir",
            directory);
    *lock = TAKE_FD(fd);
    return 0;
}

int pin_open(const char *directory, const char *name)
{
    errno = ENOENT;
    if (!directory)
        return -1;

    AUTO_FREE char *path = xasprintf("%s/%s", directory, name);
    int fd = bpf_obj_get(path);

    return fd < 0 ? -1 : fd;
}

int pin_set(const char *directory, const char *name, int fd, struct error *err)
{
    if (!directory)
        return 0;

    AUTO_FREE char *path = xasprintf("%s/%s", directory, name);
    AUTO_FREE char *draft = xasprintf("%s/draft", directory);

    unlink(draft);
    if (bpf_obj_pin(fd, draft) || rename(draft, path))
        return fail_errno(err, "cannot pin %s", path);
    return 0;
}

void pin_remove(const char *directory, const char *name)
{
    AUTO_FREE char *path = directory ? xasprintf("%s/%s", directory, name) : NULL;

    if (path)
        unlink(path);
}

struct words pin_name(enum pin_kind kind, const char *interface)
{
    return replaced(words_printf("%s%s", prefixes[kind], interface), '.', ':');
}

/* An interface has two links while it moves from one hook to the other. */
static void add_once(struct words **names, size_t *count, struct words name)
{
    for (size_t i = 0; i < *count; i++)
        if (strcmp((*names)[i].text, name.text) == 0)
            return;
    *APPEND(*names, *count) = name;
}

struct words *pinned_interfaces(const char *directory, size_t *count)
{
    AUTO_CLOSEDIR DIR *listing = directory ? opendir(directory) : NULL;
    struct words *names = NULL;

    *count = 0;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *name = string_after(entry->d_name, prefixes[PIN_LINK])
                               ?: string_after(entry->d_name, prefixes[PIN_INGRESS]);

        if (name)
            add_once(&names, count, replaced(words_printf("%s", name), ':', '.'));
    }
    return names;
}
