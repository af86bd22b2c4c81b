#include "daemon/detach_note.h"

#include <fcntl.h>

#include "base/memory.h"

static char *note_path(const struct paths *paths)
{
    return xasprintf("%s.detached", paths->socket);
}

void detach_note_set(const struct paths *paths, bool is_detached)
{
    AUTO_FREE char *path = note_path(paths);
    AUTO_CLOSE int note = is_detached ? open(path, O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600) : -1;

    if (!is_detached)
        unlink(path);
}

bool detach_note_exists(const struct paths *paths)
{
    AUTO_FREE char *path = note_path(paths);

    return access(path, F_OK) == 0;
}
