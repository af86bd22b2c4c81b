#include "base/memory_limit.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    /* Less is not worth reading the kernel's files for. */
    MIN_CHECKED = 1 << 20,
    SPARE = 16 << 20,
};

/* The number behind `label` at the start of a line. */
static uint64_t number_in(const char *directory, const char *name, const char *label,
                          uint64_t otherwise)
{
    AUTO_FREE char *path = xasprintf("%s/%s", directory, name);
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    char line[256], *end;

    while (file && fgets(line, sizeof line, file)) {
        const char *digits = string_after(line, label);

        if (!digits)
            continue;

        uint64_t number = strtoull(digits, &end, 10);
        return end > digits ? number : otherwise;
    }
    return otherwise;
}

static uint64_t subtract(uint64_t most, uint64_t used)
{
    return most == UINT64_MAX ? most : most - MIN(most, used);
}

static uint64_t available_under(int resource, const char *self, const char *label)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return UINT64_MAX;
    return subtract(limit.rlim_cur, number_in(self, "status", label, 0) << 10);
}

/* The kernel gives up cached files, and what it caches about them, before it kills. */
static uint64_t available_in_cgroup(const char *directory)
{
    uint64_t cached = number_in(directory, "memory.stat", "active_file ", 0) +
                      number_in(directory, "memory.stat", "inactive_file ", 0) +
                      number_in(directory, "memory.stat", "slab_reclaimable ", 0);

    return subtract(number_in(directory, "memory.max", "", UINT64_MAX),
                    subtract(number_in(directory, "memory.current", "", 0), cached));
}

static uint64_t available_in_cgroups(const char *root, const char *self)
{
    AUTO_FREE char *path = xasprintf("%s/cgroup", self), *line = NULL;
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    uint64_t available = UINT64_MAX;
    size_t size = 0;

    while (file && getline(&line, &size, file) > 0) {
        if (!string_after(line, "0::/"))
            continue;
        for (char *end = strchrnul(line, '\n'); end; end = strrchr(line, '/')) {
            *end = '\0';

            AUTO_FREE char *directory = xasprintf("%s/sys/fs/cgroup%s", root, line + 3);
            uint64_t left = available_in_cgroup(directory);
            available = MIN(available, left);
        }
    }
    return available;
}

uint64_t memory_available(const char *root)
{
    AUTO_FREE char *self = xasprintf("%s/proc/self", root);
    uint64_t mapped = available_under(RLIMIT_AS, self, "VmSize:");
    uint64_t data = available_under(RLIMIT_DATA, self, "VmData:"),
             used = available_in_cgroups(root, self);

    return MIN(MIN(mapped, data), used);
}

int memory_check_available(uint64_t bytes, struct error *err)
{
    uint64_t available = bytes < MIN_CHECKED ? UINT64_MAX : subtract(memory_available(""), SPARE);

    if (bytes <= available)
        return 0;
    return fail(err, -ENOMEM,
                "there is not enough memory: this needs %" PRIu64 " MiB more, and the process's "
                "limit leaves %" PRIu64 " MiB",
                howmany(bytes, 1 << 20), available >> 20);
}
